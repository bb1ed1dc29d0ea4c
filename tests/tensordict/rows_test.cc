// The short ways to read and write rows, against the general way: an ellipsis after the index rules them out.

#include <sheaf/sheaf.h>

#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Rows);

TEST_P(Rows, MatchTheGeneralIndex) {
  check_property([] {
    const Shape batch_size = any_shape(1, 2, 1);
    const auto size = static_cast<int>(batch_size[0]);
    const TensorDict strided = any_tensordict(batch_size, device()), td = choose(0, 1) == 0 ? strided : strided.clone();
    const Slice range(choose(-6, 2), choose(-1, 6), choose(1, 3));
    require_equal(td[range], td[{range, ellipsis}]);
    const Tensor rows = randint(-size, size, any_shape(0, 2)).to(choose(0, 1) == 0 ? Device() : device());
    require_equal(td[rows], td[{rows, ellipsis}]);

    TensorDict written = td.clone(), expected = td.clone();
    const TensorDict row = -td[choose(0, size - 1)];
    const int position = choose(-size, size - 1);
    require_equal(written.set_at(position, row), expected.set_at({position, ellipsis}, row));
  });
}

TEST_P(Rows, OfEveryWidthAndAlignmentAreCopied) {
  TensorDict td({}, {5});
  for (int width = 0; width < 140; ++width)
    td.set(std::to_string(width), randint(255, {5, width + 1}, {DType::u8, device()}).narrow(1, width % 2, width));
  const Tensor rows = tensor({4L, 0L, -2L});
  EXPECT_EQ(Value(td[rows]), Value(td[{rows, ellipsis}]));
  // More copies than one kernel takes.
  const TensorDict again = stack(td.unbind(0));
  EXPECT_EQ(Value(again), Value(td));
  TensorDict written = td.clone();
  EXPECT_EQ(Value(written.set_at(1, td[3])[1]), Value(td[3]));
}

TEST_P(Rows, KeepGradientsAndSeeAliases) {
  const Tensor x = values({1, 2, 3}).requires_grad_();
  const TensorDict td({{"x", x}}, {3});
  (td[tensor({2L, 2L})]["x"].sum() + td[Slice(0, 1)]["x"].sum()).backward();
  EXPECT_TRUE(has_values(x.grad(), {1, 0, 2}));

  TensorDict buffer({{"x", values({1, 2, 3})}}, {3});
  const Tensor loss = (x * buffer["x"]).sum();
  buffer.set_at(0, TensorDict({{"x", scalar(7.F, here())}}));
  EXPECT_REFUSED(loss.backward(), "changed in place");
  buffer.set_at(1, TensorDict({{"x", x[2]}}));
  EXPECT_TRUE(has_values(grad({buffer["x"].sum()}, {x})[0], {0, 0, 1}));
}

TEST_P(Rows, OutOfRangeAreRefused) {
  TensorDict td({{"x", zeros({3, 2}, here())}}, {3});
  const TensorDict row = td[0].clone();
  EXPECT_REFUSED(td.set_at(3, row), "set_at", "index 3", "size 3");
  EXPECT_REFUSED(td[tensor({0L, -4L})], "index -4", "size 3");
  const Tensor on_device = tensor({0L, 3L}, here(DType::i64));
  EXPECT_REFUSED(td[on_device].cpu(), "index 3", "size 3");
  EXPECT_REFUSED(td.cpu()[on_device], "index 3", "size 3");
}

}  // namespace
}  // namespace sheaf::test
