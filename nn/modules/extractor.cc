#include "sheaf/nn/extractor.h"

#include "core/base/axes.h"
#include "nn/modules/module_scope.h"
#include "nn/modules/positive_scale.h"
#include "sheaf/nn/any_module.h"
#include "sheaf/ops.h"

namespace sheaf::nn {
namespace {

using detail::PositiveScale;

/// The module's two results for the first argument, and then the other arguments.
Value with_others(const auto& module, std::span<const Value> arguments) {
  if (arguments.empty()) detail::refuse_argument_count(arguments);
  auto [loc, scale] = module(arguments[0].as<Tensor>());
  Tuple results = Tuple::of(std::move(loc), std::move(scale));
  for (const Value& other : arguments.subspan(1)) results.push_back(other);
  return results;
}

}  // namespace

NormalParamExtractor::NormalParamExtractor(const NormalParamOptions& options)
    : scale_(std::make_shared<PositiveScale>("NormalParamExtractor", options.scale_mapping, options.scale_lb)) {}

std::tuple<Tensor, Tensor> NormalParamExtractor::operator()(const Tensor& x) const {
  const detail::ModuleScope scope(*this);
  return scale_->extract(x);
}

Value NormalParamExtractor::call(std::span<const Value> arguments) const { return with_others(*this, arguments); }

std::string NormalParamExtractor::describe() const { return "NormalParamExtractor(" + scale_->describe() + ")"; }

AddStateIndependentNormalScale::AddStateIndependentNormalScale(const Shape& scale_shape,
                                                               const IndependentScaleOptions& options)
    : state_independent_scale(full(scale_shape, options.init_value, {.device = options.device})),
      scale_(
          std::make_shared<PositiveScale>("AddStateIndependentNormalScale", options.scale_mapping, options.scale_lb)) {}

Tensor AddStateIndependentNormalScale::scale_for(const Tensor& loc) const {
  const detail::ModuleScope scope(*this);
  const Shape own = state_independent_scale.shape();
  if (!detail::ends_with(loc.shape(), own)) {
    detail::fail("AddStateIndependentNormalScale: a location of shape {} does not end with {}", loc.shape(), own);
  }
  return expand(scale_->composed(state_independent_scale), loc.shape());
}

Value AddStateIndependentNormalScale::call(std::span<const Value> arguments) const {
  return with_others(*this, arguments);
}

}  // namespace sheaf::nn
