// A recurrent layer is one node of the graph. Its steps write straight into tensors that hold all of time, so the
// gradient of the weight is one product at the end.

#include <array>

#include "core/autograd/node.h"
#include "core/ops/formulas.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/reduce.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// One step of a [time, batch, width], with no history. Time wraps around, so that a short tensor can take turns.
Tensor at_step(const Tensor& sequence, std::int64_t time) {
  const TensorImpl& all = impl(sequence);
  return alias(all, {all.shape[1], all.shape[2]}, {all.strides[1], all.strides[2]},
               time % all.shape[0] * all.strides[0]);
}

/// Each gate of a step of a contiguous sequence.
template <int Count>
std::array<Tensor, Count> gates_at(const Tensor& sequence, std::int64_t time) {
  const TensorImpl& all = impl(sequence);
  const std::int64_t width = all.shape[2] / Count, start = time % all.shape[0] * all.strides[0];
  std::array<Tensor, Count> views;
  for (int i = 0; i < Count; ++i) views[i] = alias(all, {all.shape[1], width}, {all.shape[2], 1}, start + i * width);
  return views;
}

/// Absent if there is no such step, or no such sequence.
Tensor maybe_at(const Tensor& sequence, std::int64_t time) {
  return sequence.defined() && time < sequence.size(0) ? at_step(sequence, time) : Tensor();
}

/// Room for the state before each step and after the last, or without a gradient for two in turn.
Tensor states_from(const Tensor& first, std::int64_t steps, bool is_recorded) {
  const Tensor states = empty({is_recorded ? steps + 1 : 2, first.size(0), first.size(1)}, first.options());
  copy_elements(impl(at_step(states, 0)), impl(first));
  return states;
}

void give_weight_gradient(Backward& pass, const Tensor& d_gates, const Tensor& hs) {
  pass.produce(1, [&](const Tensor& out, bool add) {
    multiply_into(out, t(flatten(d_gates, 0, 1)), narrow(hs, 0, 0, d_gates.size(0)), add);
  });
}

/// A layer's definition: its outputs, and then its last h and c. `own_share` gives a step's product with h.
std::vector<Tensor> by_steps(bool is_lstm, const Tensor& gates, const Tensor& resets, const Tensor& h, const Tensor& c,
                             const std::function<Tensor(std::int64_t time, const Tensor& h)>& own_share) {
  std::vector<Tensor> outputs, state = {{}, h, c};
  for (const Tensor& given : unbind(gates)) {
    const std::int64_t time = std::ssize(outputs);
    const Tensor own = own_share(time, state[1]), reset = maybe_at(resets, time + 1);
    const auto a = chunk(is_lstm ? given + own : given, is_lstm ? 4 : 3, -1), b = is_lstm ? a : chunk(own, 3, -1);
    state = is_lstm ? by_formula(FusedOp::lstm_cell, {a[0], a[1], a[2], a[3], state[2], reset})
                    : by_formula(FusedOp::gru_cell, {a[0], a[1], a[2], b[0], b[1], b[2], state[1], reset});
    for (Tensor& part : state) part = to(part, gates.dtype());
    outputs.push_back(state[0]);
  }
  state[0] = stack(outputs);
  return state;
}

/// Gives a layer's gradients by its definition. `totals` are the saved results of the state's product, which lend
/// their values to that product done again; an LSTM's are in its gates. So the values of the weight matter only to the
/// state's gradient, and those of a GRU's bias to none.
void give_by_steps(Backward& pass, bool is_lstm, const Tensor& gates, const Tensor& weight, const Tensor& resets,
                   const Tensor& hs, const Tensor& totals, const Tensor& fourth) {
  const Tensor matrix = weight.defined() ? weight : zeros(pass.input(1).shape, gates.options());
  pass.give_by_definition({gates, matrix, at_step(hs, 0), fourth}, [&](const std::vector<Tensor>& x) {
    return by_steps(is_lstm, x[0], resets, x[2], x[3], [&](std::int64_t time, const Tensor& h) {
      const Tensor product = linear(h, x[1], is_lstm ? Tensor() : x[3]), slopes = product - detach(product);
      return is_lstm ? slopes : at_step(totals, time) + slopes;
    });
  });
}

// The gradients of a layer. Its inputs are the gates, the weight, h, and then an LSTM's c or a GRU's bias.

void lstm_backward(Backward& pass, const Tensor& gates, const Tensor& weight, const Tensor& resets, const Tensor& hs,
                   const Tensor& cs) {
  if (pass.creates_graph()) return give_by_steps(pass, true, gates, weight, resets, hs, {}, at_step(cs, 0));
  const Tensor d_gates = empty_like(gates), dh = empty_like(at_step(hs, 0)), dc = empty_like(dh);
  for (std::int64_t last = gates.size(0) - 1, time = last; time >= 0; --time) {
    const auto in = gates_at<4>(gates, time), out = gates_at<4>(d_gates, time);
    run_fused(FusedOp::lstm_cell_grad, {out[0], out[1], out[2], out[3], dc},
              {in[0], in[1], in[2], in[3], at_step(cs, time), maybe_at(resets, time + 1), maybe_at(pass.grad(0), time),
               time == last ? pass.grad(1) : dh, time == last ? pass.grad(2) : dc});
    if (time > 0 || pass.needs(2)) multiply_into(dh, at_step(d_gates, time), weight, false);
  }
  give_weight_gradient(pass, d_gates, hs);
  pass.give(0, d_gates);
  pass.give(2, dh);
  pass.give(3, dc);
}

void gru_backward(Backward& pass, const Tensor& gates, const Tensor& weight, const Tensor& resets, const Tensor& hs,
                  const Tensor& own_gates) {
  if (pass.creates_graph())
    return give_by_steps(pass, false, gates, weight, resets, hs, own_gates, zeros({gates.size(-1)}, gates.options()));
  const Tensor d_gates = empty_like(gates), d_own = empty_like(gates), dh = empty_like(at_step(hs, 0));
  for (std::int64_t last = gates.size(0) - 1, time = last; time >= 0; --time) {
    const auto a = gates_at<3>(gates, time), b = gates_at<3>(own_gates, time), da = gates_at<3>(d_gates, time),
               db = gates_at<3>(d_own, time);
    run_fused(FusedOp::gru_cell_grad, {da[0], da[1], da[2], db[0], db[1], db[2], dh},
              {a[0], a[1], a[2], b[0], b[1], b[2], at_step(hs, time), maybe_at(resets, time + 1),
               maybe_at(pass.grad(0), time), time == last ? pass.grad(1) : dh});
    if (time > 0 || pass.needs(2)) multiply_into(dh, at_step(d_own, time), weight, true);
  }
  give_weight_gradient(pass, d_own, hs);
  pass.give(0, d_gates);
  pass.give(2, dh);
  if (pass.needs(3)) give_column_sums(pass, 3, d_own);
}

/// What the gradient does not read is not saved, and so may change.
Tensor only_if(bool is_read, const Tensor& x) { return is_read ? x : Tensor(); }

/// A rule that gives `backward` these five tensors.
auto rule_of(decltype(&lstm_backward) backward, const auto&... tensors) {
  return Differentiable{
      [backward, ... saved = Saved(tensors)](Backward& pass) { backward(pass, pass.unpack(saved)...); }};
}

}  // namespace

Tensor lstm_layer(const Tensor& gates, const Tensor& weight, const Tensor& resets, Tensor& h, Tensor& c) {
  if (is_tapped()) {
    const auto results =
        by_steps(true, gates, resets, h, c, [&](auto /*time*/, const Tensor& x) { return linear(x, weight); });
    return h = results[1], c = results[2], results[0];
  }
  const std::int64_t steps = gates.size(0);
  const bool is_recorded = wants_grad(gates, weight, h, c);
  const Tensor hs = states_from(h, steps, is_recorded), cs = states_from(c, steps, is_recorded),
               turned = t(detach(weight));
  Tensor outputs = empty({steps, h.size(0), h.size(1)}, h.options());
  for (std::int64_t time = 0; time < steps; ++time) {
    multiply_into(at_step(gates, time), at_step(hs, time), turned, true);
    const auto x = gates_at<4>(gates, time);
    run_fused(FusedOp::lstm_cell, {at_step(outputs, time), at_step(hs, time + 1), at_step(cs, time + 1)},
              {x[0], x[1], x[2], x[3], at_step(cs, time), maybe_at(resets, time + 1)});
  }
  const Tensor last_h = at_step(hs, steps), last_c = at_step(cs, steps);
  if (is_recorded)
    record(
        "LSTM", {outputs, last_h, last_c}, {gates, weight, h, c},
        rule_of(lstm_backward, gates, only_if(steps > 1 || wants_grad(h), weight), only_if(steps > 1, resets), hs, cs));
  h = last_h, c = last_c;
  return outputs;
}

Tensor gru_layer(const Tensor& gates, const Tensor& weight, const Tensor& bias, const Tensor& resets, Tensor& h) {
  if (is_tapped()) {
    const auto results =
        by_steps(false, gates, resets, h, {}, [&](auto /*time*/, const Tensor& x) { return linear(x, weight, bias); });
    return h = results[1], results[0];
  }
  const std::int64_t steps = gates.size(0);
  const bool is_recorded = wants_grad(gates, weight, h, bias);
  const Tensor hs = states_from(h, steps, is_recorded), turned = t(detach(weight));
  const Tensor own_gates = empty({is_recorded ? steps : 1, gates.size(1), gates.size(2)}, gates.options()),
               packed_bias = bias.defined() ? contiguous(detach(bias)) : bias;
  Tensor outputs = empty({steps, h.size(0), h.size(1)}, h.options());
  for (std::int64_t time = 0; time < steps; ++time) {
    multiply_into(at_step(own_gates, time), at_step(hs, time), turned, false, packed_bias);
    const auto x = gates_at<3>(gates, time), y = gates_at<3>(own_gates, time);
    run_fused(FusedOp::gru_cell, {at_step(outputs, time), at_step(hs, time + 1)},
              {x[0], x[1], x[2], y[0], y[1], y[2], at_step(hs, time), maybe_at(resets, time + 1)});
  }
  const Tensor last_h = at_step(hs, steps);
  if (is_recorded)
    record("GRU", {outputs, last_h}, {gates, weight, h, bias},
           rule_of(gru_backward, gates, only_if(steps > 1 || wants_grad(h), weight), only_if(steps > 1, resets), hs,
                   own_gates));
  h = last_h;
  return outputs;
}

}  // namespace sheaf::detail
