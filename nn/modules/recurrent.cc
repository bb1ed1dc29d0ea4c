#include "sheaf/nn/recurrent.h"

#include <cmath>

#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/init.h"
#include "sheaf/ops.h"

namespace sheaf {
namespace detail {

Recurrent::Recurrent(Cell cell, std::int64_t input_size, std::int64_t hidden_size, const nn::RecurrentOptions& options)
    : cell_(cell), input_size_(input_size), hidden_size_(hidden_size), batch_first_(options.batch_first) {
  if (input_size < 1 || hidden_size < 1 || options.num_layers < 1) {
    fail("{}: input_size, hidden_size and num_layers must be positive, got {}, {} and {}", name(), input_size,
         hidden_size, options.num_layers);
  }
  const double bound = 1 / std::sqrt(hidden_size);
  const auto make = [&](const Shape& shape) {
    return nn::Parameter(nn::init::uniform_(empty(shape, {options.dtype, options.device}), -bound, bound));
  };
  const std::int64_t gates = (cell == Cell::lstm ? 4 : 3) * hidden_size;
  for (int i = 0; i < options.num_layers; ++i) {
    layers_.push_back({make({gates, i == 0 ? input_size : hidden_size}), make({gates, hidden_size}),
                       options.bias ? make({gates}) : nn::Parameter(), options.bias ? make({gates}) : nn::Parameter()});
  }
}

void Recurrent::members(nn::Members& member) {
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const std::string suffix = "_l" + std::to_string(i);
    member("weight_ih" + suffix, layers_[i].weight_ih);
    member("weight_hh" + suffix, layers_[i].weight_hh);
    member("bias_ih" + suffix, layers_[i].bias_ih);
    member("bias_hh" + suffix, layers_[i].bias_hh);
  }
}

std::string Recurrent::describe() const {
  return fmt::format("{}({}, {}, num_layers={}{})", name(), input_size_, hidden_size_, layers_.size(),
                     batch_first_ ? ", batch_first" : "");
}

/// `x` is [time, batch, features], and the state [batch, hidden].
Tensor Recurrent::run_layer(const Weights<Tensor>& layer, const Tensor& x, Tensor& h, Tensor& c,
                            const Tensor& resets) const {
  const std::int64_t width = (cell_ == Cell::lstm ? 4 : 3) * hidden_size_;
  const auto require = [&](const Tensor& p, const Shape& shape) {
    if (p.shape() == shape && p.dtype() == x.dtype() && p.device() == x.device()) return;
    fail("{}: the input is {} on {}, and needs such a parameter of shape {}, but that is {} {} on {}", name(),
         x.dtype(), x.device(), shape, p.dtype(), p.shape(), p.device());
  };
  require(layer.weight_ih, {width, x.size(-1)});
  require(layer.weight_hh, {width, hidden_size_});
  if (layer.bias_hh.defined()) require(layer.bias_hh, {width});
  if (x.size(0) == 0) return zeros({0, x.size(1), hidden_size_}, x.options());
  if (resets.defined()) {
    h = where(resets[0], 0, h);
    if (c.defined()) c = where(resets[0], 0, c);
  }
  // The input's share of the gates does not depend on the state, so one product serves all steps.
  if (cell_ == Cell::gru)
    return gru_layer(linear(x, layer.weight_ih, layer.bias_ih), layer.weight_hh, layer.bias_hh, resets, h);
  const Tensor bias = layer.bias_ih.defined() ? layer.bias_ih + layer.bias_hh : Tensor();
  return lstm_layer(linear(x, layer.weight_ih, bias), layer.weight_hh, resets, h, c);
}

Tensor Recurrent::run(const Tensor& x, Tensor& h, Tensor& c, const Tensor& reset) const {
  const ModuleScope scope(*this);
  if (x.dim() < 2 || x.dim() > 3 || x.size(-1) != input_size_) {
    fail("{}: the input must be [{}, {}] or [time, {}], got {}", name(), batch_first_ ? "batch, time" : "time, batch",
         input_size_, input_size_, x.shape());
  }
  const Shape steps_shape = axes_between(x.shape(), 0, x.dim() - 1);
  if (reset.defined() && (reset.dtype() != DType::boolean || reset.shape() != steps_shape)) {
    fail("{}: reset must be bool {}, got {} {}", name(), steps_shape, reset.dtype(), reset.shape());
  }
  const bool has_batch = x.dim() == 3;
  const auto time_first = [&](const Tensor& t) {
    return has_batch ? (batch_first_ ? transpose(t, 0, 1) : t) : unsqueeze(t, 1);
  };
  Tensor sequence = time_first(x);
  const Shape inner = {layers_.size(), sequence.size(1), hidden_size_},
              outer = has_batch ? inner : without_axis(inner, 1);
  const auto by_layer = [&](const Tensor& state) {
    if (state.defined() && state.shape() != outer)
      fail("{}: the state must have shape {}, got {}", name(), outer, state.shape());
    if (state.defined() && (state.dtype() != x.dtype() || state.device() != x.device())) {
      fail("{}: the input is {} on {} but the state is {} on {}", name(), x.dtype(), x.device(), state.dtype(),
           state.device());
    }
    return unbind(state.defined() ? reshape(state, inner) : zeros(inner, x.options()));
  };

  std::vector<Tensor> hs = by_layer(h), cs = cell_ == Cell::lstm ? by_layer(c) : std::vector<Tensor>(layers_.size());
  if (reset.defined()) require_same_device(name(), impl(x), impl(reset));
  const Tensor resets = reset.defined() ? unsqueeze(time_first(reset), -1) : reset;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    sequence =
        run_layer({lowered(layer.weight_ih), lowered(layer.weight_hh), lowered(layer.bias_ih), lowered(layer.bias_hh)},
                  sequence, hs[i], cs[i], resets);
  }
  h = reshape(stack(hs), outer);
  if (cell_ == Cell::lstm) c = reshape(stack(cs), outer);
  return has_batch ? time_first(sequence) : squeeze(sequence, 1);
}

}  // namespace detail

std::tuple<Tensor, nn::LSTM::State> nn::LSTM::operator()(const Tensor& x, const std::optional<State>& state,
                                                         const std::optional<Tensor>& reset) const {
  auto [h, c] = state.value_or(State());
  h = detail::lowered(h), c = detail::lowered(c);
  Tensor outputs = run(detail::lowered(x), h, c, reset.value_or(Tensor()));
  return {std::move(outputs), State(std::move(h), std::move(c))};
}

std::tuple<Tensor, Tensor> nn::GRU::operator()(const Tensor& x, const std::optional<Tensor>& state,
                                               const std::optional<Tensor>& reset) const {
  Tensor h = detail::lowered(state.value_or(Tensor())), no_c;
  Tensor outputs = run(detail::lowered(x), h, no_c, reset.value_or(Tensor()));
  return {std::move(outputs), std::move(h)};
}

}  // namespace sheaf
