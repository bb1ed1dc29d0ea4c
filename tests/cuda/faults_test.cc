#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using Faults = OnGpu;

TEST_F(Faults, ABadIndexThrowsOnceAtTheNextSynchronisation) {
  const Tensor x = arange(4, here());
  const Tensor picked = index_select(x, 0, tensor({1, 4, 2}, here(DType::i64)));
  EXPECT_REFUSED(synchronize(device()), "index_select", "index 4", "size 4", to_string(device()));
  EXPECT_TRUE(has_values(picked[2], {2}));
  EXPECT_REFUSED(gather(x, 0, tensor({-5}, here(DType::i32))).cpu(), "gather", "index -5");
}

TEST_F(Faults, TheFirstOpToFaultIsNamed) {
  const Tensor x = arange(4, here()), bad = full({3000}, INT64_MIN, here(DType::i64));
  gather(x, 0, bad);
  index_select(x, 0, bad);
  EXPECT_REFUSED(synchronize(device()), "gather");
}

TEST_F(Faults, ABadWriteTouchesNothingElse) {
  for (const bool accumulate : {false, true}) {
    const Tensor all = zeros({6}, here()), middle = all.narrow(0, 1, 4);
    middle.index_put_({tensor({3, 4, -5, 0, 3}, here(DType::i64))}, 1, accumulate);
    EXPECT_REFUSED(synchronize(device()), "index_put_", "out of range");
    EXPECT_TRUE(has_values(all, {0, 1, 0, 0, accumulate ? 2. : 1., 0}));
  }
}

}  // namespace
}  // namespace sheaf::test
