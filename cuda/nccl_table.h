#pragma once

#include <nccl.h>

#include "cuda/shared_library.h"

namespace sheaf::detail::cu {

/// The functions of NCCL that sheaf calls.
struct Nccl {
  static const Nccl& get() {
    static const Nccl& table = *new Nccl;
    return table;
  }

  SharedLibrary library{"libnccl.so.2",
                        "install NCCL 2.26.2 or later (libnccl2), or add its folder to LD_LIBRARY_PATH"};

  SHEAF_IMPORT(library, ncclGetVersion);
  SHEAF_IMPORT(library, ncclGetUniqueId);
  SHEAF_IMPORT(library, ncclCommInitRankConfig);
  SHEAF_IMPORT(library, ncclCommGetAsyncError);
  SHEAF_IMPORT(library, ncclCommAbort);
  SHEAF_IMPORT(library, ncclGetErrorString);
  SHEAF_IMPORT(library, ncclGroupStart);
  SHEAF_IMPORT(library, ncclGroupEnd);
  SHEAF_IMPORT(library, ncclBroadcast);
  SHEAF_IMPORT(library, ncclReduce);
  SHEAF_IMPORT(library, ncclAllReduce);
};

}  // namespace sheaf::detail::cu
