// Loads NVIDIA's real libraries, which needs no GPU.

#include "cuda/cublas_table.h"
#include "tests/support/testing.h"

#ifdef SHEAF_HAS_NCCL
#include "cuda/nccl_table.h"
#endif

namespace sheaf::test {
namespace {

using namespace detail::cu;

TEST(Libraries, HaveEveryFunctionInTheTables) {
  EXPECT_STRNE(Cublas::get().cublasGetStatusString(CUBLAS_STATUS_NOT_SUPPORTED), "");
#ifdef SHEAF_HAS_NCCL
  EXPECT_STRNE(Nccl::get().ncclGetErrorString(ncclInvalidUsage), "");
#endif
}

TEST(Libraries, WhatIsMissingIsNamedWithTheRemedy) {
  EXPECT_REFUSED(SharedLibrary("libsheaf_absent.so", "install it"), "libsheaf_absent.so", "install it");
  EXPECT_REFUSED(Cublas::get().lt.find<void()>("absent"), "libcublasLt", "absent", "install");
}

}  // namespace
}  // namespace sheaf::test
