#include "tests/support/properties.h"

#include <sheaf/autograd.h>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(TensorProperties);

/// One random op that may make a view, to apply to several tensors of this shape.
std::function<Tensor(const Tensor&)> any_rearrangement(const Shape& shape) {
  const int a = choose(0, shape.size() - 1), b = choose(0, shape.size() - 1);
  switch (choose(0, 4)) {
    case 0: return [=](const Tensor& x) { return x.transpose(a, b); };
    case 1: return [=](const Tensor& x) { return x.flatten(std::min(a, b), std::max(a, b)); };
    case 2:
      return [=, range = Slice(choose(-6, 2), choose(-1, 6), choose(1, 3))](const Tensor& x) {
        return slice(x, a, range);
      };
    case 3: return [=](const Tensor& x) { return x.transpose(a, b).reshape(shape); };
    default: return [=](const Tensor& x) { return x.unsqueeze(a).squeeze(a); };
  }
}

TEST_P(TensorProperties, ViewsMatchCopiesInValuesAndGradients) {
  check_property([] {
    const Tensor strided = any_tensor(any_shape(1, 4), device()).requires_grad_(),
                 dense = strided.detach().clone().requires_grad_();
    Tensor viewed = strided, copied = dense;
    for (int steps = choose(1, 4); steps > 0; --steps) {
      const auto rearrange = any_rearrangement(viewed.shape());
      viewed = rearrange(viewed);
      copied = rearrange(copied).clone();
    }
    require_equal(viewed, copied);
    const Tensor weights = any_tensor(viewed.shape(), device());
    backward({viewed, copied}, {weights, weights});
    require_equal(strided.grad(), dense.grad());
    // The ops are linear, so their gradient is their adjoint.
    require_equal(sum(viewed * weights), sum(strided * strided.grad()));
  });
}

TEST_P(TensorProperties, BroadcastingMatchesExpandedCopies) {
  check_property([] {
    const Shape shape = any_shape(0, 4);
    const auto any_operand = [&] {
      Shape own;
      for (int axis = choose(0, shape.size()); axis < shape.size(); ++axis)
        own.push_back(choose(0, 2) == 0 ? 1 : shape[axis]);
      return any_tensor(own, device());
    };
    const Tensor a = any_tensor(shape, device()), b = any_operand(), c = any_operand();
    auto expected = a.to_vector<float>();
    const auto second = b.expand(shape).to_vector<float>(), third = c.expand(shape).to_vector<float>();
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = std::max(expected[i] * second[i], third[i]);
    require_equal(maximum(a * b, c), tensor(expected).view(shape));
    require_equal(a.mul_(b).clamp_min_(c), tensor(expected).view(shape));
  });
}

TEST_P(TensorProperties, JoiningUndoesDividing) {
  check_property([] {
    const Tensor x = any_tensor(any_shape(1, 4), device());
    const int dim = choose(-x.dim(), x.dim() - 1);
    require_equal(cat(x.split(choose(1, 4), dim), dim), x);
    require_equal(cat(x.chunk(choose(1, 4), dim), dim), x);
    const std::vector<Tensor> parts = {x, any_tensor(x.shape(), device())};
    require_equal(stack(parts, dim).unbind(dim), parts);
  });
}

}  // namespace
}  // namespace sheaf::test
