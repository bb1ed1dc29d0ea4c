#include "nn/modules/cells.h"

#include "sheaf/ops.h"

namespace sheaf::detail {

std::pair<Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& c) {
  const auto gates = chunk(input_gates + hidden_gates, 4, 1);
  const Tensor next = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(next), next};
}

Tensor gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h) {
  const auto x = chunk(input_gates, 3, 1), y = chunk(hidden_gates, 3, 1);
  return lerp(tanh(x[2] + sigmoid(x[0] + y[0]) * y[2]), h, sigmoid(x[1] + y[1]));
}

}  // namespace sheaf::detail
