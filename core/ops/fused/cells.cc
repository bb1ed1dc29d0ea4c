#include <array>

#include "core/autograd/node.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// Views of each gate, with no history.
template <int Count>
std::array<Tensor, Count> each_gate(const Tensor& gates) {
  const TensorImpl& all = impl(gates);
  const std::int64_t width = all.shape[1] / Count;
  std::array<Tensor, Count> views;
  for (int i = 0; i < Count; ++i) views[i] = alias(all, {all.shape[0], width}, all.strides, i * width * all.strides[1]);
  return views;
}

}  // namespace

TensorPair composed_lstm_cell(const Tensor& gates, const Tensor& c) {
  const auto gate = chunk(gates, 4, 1);
  const Tensor next = sigmoid(gate[1]) * c + sigmoid(gate[0]) * tanh(gate[2]);
  return {sigmoid(gate[3]) * tanh(next), next};
}

TensorPair lstm_cell(const Tensor& gates, const Tensor& c) {
  const Tensor next_h = empty_like(c), next_c = empty_like(c);
  const auto x = each_gate<4>(gates);
  run_fused(FusedOp::lstm_cell, {next_h, next_c}, {x[0], x[1], x[2], x[3], c});
  if (!wants_grad(gates, c)) return {next_h, next_c};

  record("LSTM", {next_h, next_c}, {gates, c}, [gates = Saved(gates), c = Saved(c)](Backward& pass) {
    const Tensor d_gates = empty_like(pass.unpack(gates)), d_c = empty_like(pass.unpack(c));
    const auto in = each_gate<4>(pass.unpack(gates)), out = each_gate<4>(d_gates);
    run_fused(FusedOp::lstm_cell_grad, {out[0], out[1], out[2], out[3], d_c},
              {in[0], in[1], in[2], in[3], pass.unpack(c), pass.grad(0), pass.grad(1)});
    pass.give(0, d_gates);
    pass.give(1, d_c);
  });
  return {next_h, next_c};
}

Tensor composed_gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h) {
  const auto x = chunk(input_gates, 3, 1), y = chunk(hidden_gates, 3, 1);
  return lerp(tanh(x[2] + sigmoid(x[0] + y[0]) * y[2]), h, sigmoid(x[1] + y[1]));
}

Tensor gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& h) {
  Tensor next = empty_like(h);
  const auto x = each_gate<3>(input_gates), y = each_gate<3>(hidden_gates);
  run_fused(FusedOp::gru_cell, {next}, {x[0], x[1], x[2], y[0], y[1], y[2], h});
  if (!wants_grad(input_gates, hidden_gates, h)) return next;

  record("GRU", next, {input_gates, hidden_gates, h},
         [first = Saved(input_gates), second = Saved(hidden_gates), h = Saved(h)](Backward& pass) {
           const Tensor d_first = empty_like(pass.unpack(first)), d_second = empty_like(d_first),
                        d_h = empty_like(pass.unpack(h));
           const auto a = each_gate<3>(pass.unpack(first)), b = each_gate<3>(pass.unpack(second)),
                      da = each_gate<3>(d_first), db = each_gate<3>(d_second);
           run_fused(FusedOp::gru_cell_grad, {da[0], da[1], da[2], db[0], db[1], db[2], d_h},
                     {a[0], a[1], a[2], b[0], b[1], b[2], pass.unpack(h), pass.grad()});
           pass.give(0, d_first);
           pass.give(1, d_second);
           pass.give(2, d_h);
         });
  return next;
}

}  // namespace sheaf::detail
