// Fills sheaf's function tables with the stand-ins, where the product would load NVIDIA's libraries.

#include "tests/simulator/libraries.h"

#include <utility>

#include "cuda/shared_library.h"
#include "tests/simulator/machine.h"

namespace sheaf::detail::cu {

SharedLibrary::SharedLibrary(std::string file, const char* remedy) : file_(std::move(file)), remedy_(remedy) {}

void* SharedLibrary::address_of(const char* name) const {
  simulator::Symbols symbols = simulator::cublas_symbols();
  symbols.merge(simulator::driver_symbols());
#ifdef SHEAF_HAS_NCCL
  symbols.merge(simulator::nccl_symbols());
#endif
  simulator::require(symbols.contains(name), std::string(name) + " of " + file_ + " is not simulated");
  return symbols[name];
}

}  // namespace sheaf::detail::cu
