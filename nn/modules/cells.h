#pragma once

// One step of a recurrent layer, after its products with the weights: one kernel, and one for its gradient. Each has
// its definition in ordinary ops beside it, to which the tests hold it.

#include <utility>

#include "sheaf/tensor.h"

namespace sheaf::detail {

/// The gates are [batch, 4 * hidden], in the order input, forget, cell, output. Returns h and c.
std::pair<Tensor, Tensor> lstm_cell(const Tensor& gates, const Tensor& c);
std::pair<Tensor, Tensor> composed_lstm_cell(const Tensor& gates, const Tensor& c);

/// The gates are [batch, 3 * hidden], in the order reset, update, new. Returns h.
Tensor gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h);
Tensor composed_gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h);

}  // namespace sheaf::detail
