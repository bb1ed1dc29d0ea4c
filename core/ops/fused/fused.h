#pragma once

// Ops that do in one kernel, and one more for the gradient, what would take many. `nn` builds on them, and has checked
// their arguments. Each has its definition in ordinary ops beside it, or in its test.

#include <span>
#include <utility>

#include "core/kernels/settings.h"
#include "sheaf/ops/attention.h"
#include "sheaf/random.h"
#include "sheaf/tensor.h"

namespace sheaf::detail {

using TensorPair = std::pair<Tensor, Tensor>;

/// `activation(linear(x, weight, bias))`. It lives beside `linear`, and checks its own arguments.
Tensor activated_linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Activation activation);

/// Splits the last axis into a location, which is a view, and a scale.
TensorPair extract_normal_params(const Tensor& x, const ScaleRule& rule);
Tensor composed_scale(const Tensor& raw, const ScaleRule& rule);

/// `out = a @ b`, plus a contiguous `bias` or, with `add`, what `out` held. Every axis but the last counts as rows, and
/// `out` is contiguous. It checks nothing and records nothing.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, bool add, const Tensor& bias = {});
/// The same for batches of matrices.
void multiply_batches_into(const Tensor& out, const Tensor& a, const Tensor& b, bool add);

/// An LSTM layer over all of its steps, with one product and one kernel for each. `gates` is the input's share of them,
/// with both biases: [time, batch, 4 * hidden], in the order input, forget, cell, output. It is contiguous, and is used
/// up. `resets` is absent or [time, batch, 1]. Returns the outputs, and replaces the state.
Tensor lstm_layer(const Tensor& gates, const Tensor& weight, const Tensor& resets, Tensor& h, Tensor& c);
/// These gates are [time, batch, 3 * hidden], in the order reset, update, new, and lack the state's bias.
Tensor gru_layer(const Tensor& gates, const Tensor& weight, const Tensor& bias, const Tensor& resets, Tensor& h);

/// A sample in the shape of `noise`, and the log-probability of each element. The bounds get no gradient.
TensorPair normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise);
TensorPair tanh_normal_sample(const Tensor& loc, const Tensor& scale, const Tensor& noise, const Operand& low,
                              const Operand& high);
/// `tanh(x)`, stretched from the low bound to the high one.
Tensor squash(const Tensor& x, const Operand& low, const Operand& high);
Tensor tanh_normal_log_prob(const Tensor& value, const Tensor& loc, const Tensor& scale, const Operand& low,
                            const Operand& high);
/// `sign` times the log-probability of each of `classes`, which it checks. They have the shape of the logits less
/// `axis` or, if that is the last, one that this broadcasts to.
Tensor class_log_prob(const char* op, const Tensor& logits, int axis, const Tensor& classes, double sign, DType dtype);
/// A class from the last axis for each uniform number, and its log-probability.
TensorPair draw_class(const Tensor& logits, const Tensor& uniform);
/// `argmax` over the last axis, which refuses a row that has no class as a draw does.
Tensor likeliest_class(const Tensor& logits);

/// `(x - mean) / sqrt(var + eps)`. Only `x` gets a gradient.
Tensor standardize(const Tensor& x, const Tensor& mean, const Tensor& var, double eps);
/// Over the last axis. The weight and the bias may be absent, or span further axes. Without `centres` it is RMSNorm.
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps, bool centres = true);
/// These two take [batch, channels, ...], and a weight and a bias for each channel, which may be absent.
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias, double eps);
/// Each channel's mean and biased variance. They are used if they are given, and otherwise set to those of `x`.
Tensor batch_norm(const Tensor& x, Tensor& mean, Tensor& var, const Tensor& weight, const Tensor& bias, double eps);
/// Takes the rows of `batch` into a running mean, biased variance and count.
void merge_moments(const Tensor& batch, const Tensor& mean, const Tensor& var, const Tensor& count);
/// Sets such statistics to those of several samples together, from f64 [samples] and [samples, features]. A negative
/// count takes its sample away.
void pool_moments(const Tensor& counts, const Tensor& means, const Tensor& vars, const Tensor& mean, const Tensor& var,
                  const Tensor& count);

/// The result of `scaled_dot_product_attention`, and its weights. It leaves an Autocast to its caller.
TensorPair attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options,
                  std::int64_t first_query = 0);
/// The result alone, which can be had faster.
Tensor attend_in_blocks(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options);
Tensor drop_out(const Tensor& x, double p, const std::optional<Generator>& generator);

/// `x` in f64. What was expanded still is, which spares the next two from doing it again.
Tensor widest(const Tensor& x);
/// These work in f64, on positive numbers. The first two have gradients of any order.
Tensor log_gamma(const Tensor& x);
Tensor polygamma(int order, const Tensor& x);
/// The logarithms of samples of the gamma distributions with these shapes, with their pathwise gradients.
Tensor log_gamma_sample(const Tensor& shapes, const std::optional<Generator>& generator);

/// The sum of the squares of all elements, over `divisor`.
Tensor sum_of_squares(const char* op, const Tensor& x, double divisor);

/// The 2-norm of contiguous tensors together, and the factor that brings it down to `limit`. Both are on the first
/// one's device, and `dtype` is f32 or f64.
TensorPair norm_of_all(std::span<const Tensor> tensors, double limit, DType dtype);

struct AdamState {
  const Tensor &parameter, &steps, &exp_avg, &exp_avg_sq;
};

/// Steps parameters of one type and device, by their gradients. `lr` is an f64 there, and `scratch` an i64 of 0.
void adam_step(std::span<const AdamState> states, const AdamRule& rule, const Tensor& lr, const Tensor& scratch);

}  // namespace sheaf::detail
