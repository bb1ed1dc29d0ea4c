#pragma once

// Ops that do in one kernel, and one more for the gradient, what would take many. `nn` builds on them, and has checked
// their arguments. Each has its definition in ordinary ops beside it, or in its test.

#include <span>
#include <utility>

#include "core/kernels/settings.h"
#include "sheaf/tensor.h"

namespace sheaf::detail {

using TensorPair = std::pair<Tensor, Tensor>;

/// `activation(linear(x, weight, bias))`. It lives beside `linear`, and checks its own arguments.
Tensor activated_linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Activation activation);

/// Splits the last axis into a location, which is a view, and a scale.
TensorPair extract_normal_params(const Tensor& x, const ScaleRule& rule);
Tensor composed_scale(const Tensor& raw, const ScaleRule& rule);

/// One step of a recurrent layer, after its products with the weights. The gates are [batch, 4 * hidden], in the order
/// input, forget, cell, output. Returns h and c.
TensorPair lstm_cell(const Tensor& gates, const Tensor& c);
TensorPair composed_lstm_cell(const Tensor& gates, const Tensor& c);
/// These gates are [batch, 3 * hidden], in the order reset, update, new. Returns h.
Tensor gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h);
Tensor composed_gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h);

/// A sample in the shape of `noise`, and the log-probability of each element. The bounds get no gradient.
TensorPair normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise);
TensorPair tanh_normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise, const Operand& low,
                              const Operand& high);
Tensor tanh_normal_log_prob(const Tensor& value, const Tensor& loc, const Tensor& scale, const Operand& low,
                            const Operand& high);
/// The log-probability of `chosen`, which is contiguous and ends with the batch's shape. With `uniform`, the same
/// kernel first draws `chosen`.
Tensor categorical_log_prob(const Tensor& logits, const Tensor& chosen, const Tensor& uniform = {});
/// `argmax` over the last axis, which refuses a row that has no class as a draw does.
Tensor likeliest_class(const Tensor& logits);

/// `(x - mean) / sqrt(var + eps)`. Only `x` gets a gradient.
Tensor standardize(const Tensor& x, const Tensor& mean, const Tensor& var, double eps);
/// The same with the mean and the biased variance of `x` itself over `dims`, in the compute type. It lives beside
/// `var`.
Tensor self_standardize(const Tensor& x, const Dims& dims, double eps);

/// For each contiguous tensor, the sum of its squares. They come in one f64 vector, on the first one's device.
Tensor sums_of_squares(std::span<const Tensor> tensors);

struct AdamState {
  const Tensor &parameter, &steps, &exp_avg, &exp_avg_sq;
};

/// Steps parameters of one type and device, by their gradients. `lr` is an f64 there, and `scratch` an i64 of 0.
void adam_step(std::span<const AdamState> states, const AdamRule& rule, const Tensor& lr, const Tensor& scratch);

}  // namespace sheaf::detail
