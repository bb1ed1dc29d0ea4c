// libFuzzer's entry points. tools/fuzz names each copy of the program after its target.

#include <cstdint>
#include <filesystem>
#include <stdexcept>

#include "tests/files/fuzz_targets.h"

namespace {
bool (*accepts)(std::string_view input) = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** argv) {
  for (const auto& target : sheaf::test::fuzz_targets()) {
    if (std::filesystem::path(**argv).filename() == target.name) accepts = target.accepts;
  }
  if (accepts == nullptr) throw std::runtime_error("the program's name must be that of a fuzz target");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
