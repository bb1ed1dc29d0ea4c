#pragma once

// One step of a recurrent layer, given the products with its input and with its previous output.

#include <utility>

#include "sheaf/tensor.h"

namespace sheaf::detail {

/// The gates are [batch, 4 * hidden], in the order input, forget, cell, output. Returns h and c.
std::pair<Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& c);

/// The gates are [batch, 3 * hidden], in the order reset, update, new. Returns h.
Tensor gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h);

}  // namespace sheaf::detail
