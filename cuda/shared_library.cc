#include "cuda/shared_library.h"

#include <dlfcn.h>

#include <utility>

#include "core/base/fail.h"

namespace sheaf::detail::cu {

SharedLibrary::SharedLibrary(std::string file, const char* remedy) : file_(std::move(file)), remedy_(remedy) {
  // A toolkit is often off the loader's path, so the one that sheaf was built with is the second choice.
  for (const std::string& path : {file_, SHEAF_CUDA_LIBRARY_DIR "/" + file_}) {
    handle_ = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  fail("cuda: cannot load {} ({}); {}", file_, dlerror(), remedy_);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("cuda: {} is too old to have {}; {}", file_, name, remedy_);
  return address;
}

}  // namespace sheaf::detail::cu
