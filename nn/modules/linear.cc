#include "sheaf/nn/linear.h"

#include <cmath>

#include "core/base/axes.h"
#include "core/base/fail.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/init.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

namespace {

/// `front` is the axes that come before a layer's own.
void make_parameters(const char* op, auto& layer, const Shape& front, std::int64_t in_features,
                     std::int64_t out_features, const LinearOptions& options) {
  if (in_features < 0 || out_features < 0)
    detail::fail("{}: sizes cannot be negative, got {} and {}", op, in_features, out_features);
  const double bound = in_features > 0 ? 1 / std::sqrt(in_features) : 0;
  const auto make = [&](const Shape& shape) {
    return Parameter(
        init::uniform_(empty(detail::joined(front, shape), {options.dtype, options.device}), -bound, bound));
  };
  layer.weight = make({out_features, in_features});
  if (options.bias) layer.bias = make({out_features});
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  make_parameters("Linear", *this, {}, in_features, out_features, options);
}

Tensor Linear::operator()(const Tensor& x) const {
  const detail::ModuleScope scope(*this);
  return linear(x, weight, bias);
}

void Linear::members(Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string Linear::describe() const {
  return fmt::format("Linear({}, {}{})", weight.size(1), weight.size(0), bias.defined() ? "" : ", no bias");
}

EnsembleLinear::EnsembleLinear(std::int64_t num_members, std::int64_t in_features, std::int64_t out_features,
                               const LinearOptions& options) {
  if (num_members < 1) detail::fail("EnsembleLinear: needs at least one member, got {}", num_members);
  make_parameters("EnsembleLinear", *this, {num_members}, in_features, out_features, options);
}

Tensor EnsembleLinear::operator()(const Tensor& x) const {
  const detail::ModuleScope scope(*this);
  const std::int64_t count = weight.size(0), in = weight.size(2), first = x.dim() > 2 ? x.size(0) : 1;
  if (x.dim() == 0 || x.size(-1) != in || (first != count && first != 1)) {
    detail::fail(
        "EnsembleLinear: the input must be [{0}, ..., {1}], or for all members [batch, {1}] or [1, ..., {1}], got {2}",
        count, in, x.shape());
  }
  const Shape middle = detail::axes_between(x.shape(), x.dim() > 2 ? 1 : 0, x.dim() - 1);
  const Tensor rows = reshape(x, {first, middle.numel(), in}), turned = transpose(weight, 1, 2);
  const Tensor y =
      bias.defined() ? baddbmm(unsqueeze(bias, 1), expand(rows, {count, -1, -1}), turned) : matmul(rows, turned);
  return view(y, detail::joined(detail::with_axis(middle, 0, count), {weight.size(1)}));
}

void EnsembleLinear::members(Members& member) {
  member("weight", weight);
  member("bias", bias);
}

std::string EnsembleLinear::describe() const {
  return fmt::format("EnsembleLinear({}, {}, {}{})", weight.size(0), weight.size(2), weight.size(1),
                     bias.defined() ? "" : ", no bias");
}

}  // namespace sheaf::nn
