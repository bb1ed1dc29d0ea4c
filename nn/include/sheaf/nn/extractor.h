#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>

#include "sheaf/nn/module.h"

namespace sheaf::detail {
class PositiveScale;
}

namespace sheaf::nn {

struct NormalParamOptions {
  /// How a raw output becomes a scale:
  ///
  ///     "biased_softplus_B_M"   softplus(x + inv_softplus(B - M)) + M: B at 0, and never under M
  ///     "biased_softplus_B"     the same, with M = 0.01; B is 1 if it is absent too
  ///     "softplus", "exp", "relu", "none"
  ///     "expln"                 exp(x) up to 0, then log(1 + x) + 1
  ///
  /// or a name given to `add_custom_mapping`.
  std::string scale_mapping = "biased_softplus_1.0";
  /// The least scale. NaN stays NaN.
  double scale_lb = 1e-4;
};

/// Names a mapping of your own, for modules made from now on. It runs as ordinary ops, not in the fused kernel.
void add_custom_mapping(const std::string& name, std::function<Tensor(const Tensor&)> mapping);

/// Turns a network's output into the location and scale of a Normal: it splits the last axis in two, maps the second
/// half to a positive scale, and clamps that. One kernel does this, and one its gradient.
class NormalParamExtractor : public Module {
 public:
  NormalParamExtractor() : NormalParamExtractor(NormalParamOptions()) {}
  explicit NormalParamExtractor(const NormalParamOptions& options);

  /// The location, which is a view of `x`, and the scale. With an odd size, the location gets the extra element.
  std::tuple<Tensor, Tensor> operator()(const Tensor& x) const;

  /// Further inputs, such as a recurrent state, come back unchanged after the scale.
  template <class... Others>
  std::tuple<Tensor, Tensor, Others...> operator()(const Tensor& x, const Others&... others) const {
    return std::tuple_cat((*this)(x), std::tuple<Others...>(others...));
  }

  Value call(std::span<const Value> arguments) const;
  std::string describe() const override;

 private:
  std::shared_ptr<const detail::PositiveScale> scale_;
};

struct IndependentScaleOptions {
  std::string scale_mapping = "exp";
  double scale_lb = 1e-4;
  /// The raw value, before the mapping.
  double init_value = 0;
  Device device = {};
};

/// Pairs a location with a scale that is learned but does not depend on the input.
class AddStateIndependentNormalScale : public Module {
 public:
  /// `scale_shape` is that of the location's last axes.
  explicit AddStateIndependentNormalScale(const Shape& scale_shape, const IndependentScaleOptions& options = {});

  template <class... Others>
  std::tuple<Tensor, Tensor, Others...> operator()(const Tensor& loc, const Others&... others) const {
    return {loc, scale_for(loc), others...};
  }

  Value call(std::span<const Value> arguments) const;
  void members(Members& member) override { member("state_independent_scale", state_independent_scale); }

  Parameter state_independent_scale;

 private:
  Tensor scale_for(const Tensor& loc) const;

  std::shared_ptr<const detail::PositiveScale> scale_;
};

}  // namespace sheaf::nn
