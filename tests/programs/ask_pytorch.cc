// Sets the CPU, and a GPU if there is one, against PyTorch on random programs. tools/check_programs.py runs it, reads
// each program from its output, and writes PyTorch's verdict to its input. An empty line ends each list.

#include <algorithm>
#include <iostream>

#include "tests/programs/program.h"

namespace sheaf::test {
namespace {

std::vector<std::string> read_list() {
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line) && !line.empty();) lines.push_back(line == "-" ? "" : line);
  if (!std::cin) throw Error("PyTorch's side has ended");
  return lines;
}

Verdict pytorch(const Program& program) {
  for (const Step& step : program) std::cout << step.python << '\n';
  std::cout << std::endl;
  return {read_list(), read_list()};
}

/// sheaf may take what PyTorch refuses. It may refuse only what docs/from-pytorch.md lists.
bool is_listed(const std::string& refusal, const std::string& /*pytorchs*/) {
  const char* listed[] = {"the tensor is a view or has views",
                          "has been changed in place since",
                          "the operands are on",
                          "its elements share memory",
                          "exists already",
                          "tensor 0 has [0];",
                          "has shape [0] but",
                          "does not cover an index",
                          "does not fit u8",
                          "does not fit the other operand's type"};
  return refusal.empty() ||
         std::ranges::any_of(listed, [&](const char* words) { return refusal.find(words) != std::string::npos; });
}

}  // namespace
}  // namespace sheaf::test

int main(int argc, char** argv) {
  using namespace sheaf;
  try {
    if (argc != 2) throw Error("usage: ask_pytorch PROGRAMS");
    std::vector<Device> devices = {Device()};
    if (gpu::is_available()) devices.push_back(Device::cuda());
    int failures = 0;
    for (std::uint64_t seed = 0; seed < std::stoull(argv[1]); ++seed) {
      for (const Device device : devices) {
        const std::string found =
            shrunk_difference(test::random_program(seed), test::sheaf_on(device), test::pytorch, test::is_listed);
        if (found.empty()) continue;
        std::cerr << "// Seed " << seed << ", sheaf on " << device << " and then PyTorch:\n" << found << '\n';
        ++failures;
        break;
      }
    }
    std::cerr << argv[1] << " programs on " << devices.size() << " back ends beside PyTorch: " << failures
              << " differ\n";
    return failures == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
