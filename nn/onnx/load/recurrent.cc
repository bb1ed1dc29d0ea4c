// ONNX's recurrent layers. Their inputs are the sequence, the input's weights, the state's weights, both biases, the
// lengths of the sequences, the first h and c, and an LSTM's peepholes. All but the first have a part for each
// direction.

#include <array>

#include "nn/onnx/load/operators.h"

namespace sheaf::detail {
namespace {

/// By how many gates they have.
enum class Cell : std::uint8_t { plain = 1, gru = 3, lstm = 4 };

using Squasher = Tensor (*)(const Tensor&);

Squasher squasher_named(std::string_view name) {
  if (name == "Sigmoid" || name == "sigmoid") return sigmoid;
  if (name == "Tanh" || name == "tanh") return tanh;
  if (name == "Relu" || name == "relu") return relu;
  fail(R"(sheaf lacks the activation "{}" in a recurrent layer)", name);
}

class Direction {
 public:
  Direction(const NodeCall& x, Cell cell, int number) : x_(x), cell_(cell), number_(number), width_(x[2].size(2)) {
    const int count = cell == Cell::lstm ? 3 : (cell == Cell::gru ? 2 : 1);
    squashers_ = {cell == Cell::plain ? Squasher(tanh) : sigmoid, tanh, tanh};
    for (int i = 0; x.attribute("activations") != nullptr && i < count; ++i)
      squashers_[i] = squasher_named((*x.attribute("activations"))[number * count + i].as<std::string>());
    if (x.has(3)) own_bias_ = narrow(part(3), 0, weight_.size(0), weight_.size(0));
  }

  /// `sequence` is [time, batch, features]. Returns h after each step, and leaves the last state.
  Tensor run(const Tensor& sequence, bool is_backwards) {
    const std::int64_t steps = sequence.size(0);
    const Tensor shares = linear(sequence, part(1), x_.has(3) ? narrow(part(3), 0, 0, weight_.size(0)) : Tensor());
    h = first_state(5, sequence);
    if (cell_ == Cell::lstm) c = first_state(6, sequence);
    PoolVector<Tensor> outputs(steps > 1 ? static_cast<std::size_t>(steps) : 0);
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t time = is_backwards ? steps - 1 - i : i;
      const Tensor old_h = h, old_c = c, given = shares[time];
      cell_ == Cell::lstm ? step_lstm(given) : (cell_ == Cell::gru ? step_gru(given) : step_plain(given));
      Tensor output = h;
      if (x_.has(4)) {
        const Tensor is_live = unsqueeze(x_[4] > time, 1);
        output = where(is_live, h, 0), h = where(is_live, h, old_h);
        if (c.defined()) c = where(is_live, c, old_c);
      }
      if (steps == 1) return unsqueeze(output, 0);
      outputs[static_cast<std::size_t>(time)] = output;
    }
    return join_all(outputs, 0, Parts::lack_axis);
  }

  Tensor h, c;

 private:
  Tensor part(int input) const { return x_[input][number_]; }
  Tensor gate(const Tensor& all, std::int64_t number, std::int64_t count = 1, int axis = -1) const {
    return all.defined() ? narrow(all, axis, number * width_, count * width_) : all;
  }
  Tensor squash(int which, const Tensor& x) const { return squashers_[which](clip_ > 0 ? clamp(x, -clip_, clip_) : x); }

  Tensor first_state(int input, const Tensor& sequence) const {
    if (!x_.has(input)) return zeros({sequence.size(1), width_}, sequence.options());
    const Tensor state = x_.flag("layout") ? transpose(x_[input], 0, 1) : x_[input];
    if (const Shape wanted = {x_[2].size(0), sequence.size(1), width_}; state.shape() != wanted)
      fail("its state has [directions, batch, width] of {}, but needs {}", state.shape(), wanted);
    return state[number_];
  }

  void step_plain(const Tensor& given) { h = squash(0, given + linear(h, weight_, own_bias_)); }

  /// The gates are in the order input, output, forget, cell.
  void step_lstm(const Tensor& given) {
    const Tensor gates = given + linear(h, weight_, own_bias_);
    const auto opened = [&](int number) {
      return squash(0, x_.has(7) ? gate(gates, number) + gate(part(7), number) * c : gate(gates, number));
    };
    const Tensor input = opened(0);
    c = (x_.flag("input_forget") ? 1 - input : opened(2)) * c + input * squash(1, gate(gates, 3));
    h = opened(1) * squashers_[2](c);
  }

  /// The gates are in the order update, reset, new.
  void step_gru(const Tensor& given) {
    const auto own = [&](const Tensor& state, int number, int count) {
      return linear(state, gate(weight_, number, count, 0), gate(own_bias_, number, count));
    };
    const Tensor gates = squash(0, gate(given, 0, 2) + own(h, 0, 2)), reset = gate(gates, 1);
    const Tensor fresh =
        squash(1, gate(given, 2) + (x_.flag("linear_before_reset") ? reset * own(h, 2, 1) : own(reset * h, 2, 1)));
    h = lerp(fresh, h, gate(gates, 0));
  }

  const NodeCall& x_;
  Cell cell_;
  int number_;
  std::int64_t width_;
  double clip_ = x_.real("clip", 0);
  std::array<Squasher, 3> squashers_ = {};
  Tensor weight_ = part(2), own_bias_;
};

Tensor recur(const NodeCall& x, Cell cell) {
  const std::string_view direction = x.text("direction", "forward");
  const bool is_batch_first = x.flag("layout");
  if (x[0].dim() != 3) fail("the sequence must have three axes, got shape {}", x[0].shape());
  const Tensor sequence = is_batch_first ? transpose(x[0], 0, 1) : x[0];
  Direction first(x, cell, 0);
  const Tensor outputs = first.run(sequence, direction == "reverse");
  std::optional<Direction> second;
  const Tensor others = direction == "bidirectional" ? second.emplace(x, cell, 1).run(sequence, true) : Tensor();
  const auto both = [&](const Tensor& a, const Tensor& b, int axis) {
    return second ? stack({a, b}, axis) : unsqueeze(a, axis);
  };
  const Direction& other = second ? *second : first;
  if (x.wants(1)) x.give(1, both(first.h, other.h, is_batch_first ? 1 : 0));
  if (x.wants(2) && cell == Cell::lstm) x.give(2, both(first.c, other.c, is_batch_first ? 1 : 0));
  return is_batch_first ? permute(both(outputs, others, 1), {2, 0, 1, 3}) : both(outputs, others, 1);
}

constexpr Operator recurrent[] = {
    {"RNN", SHEAF_OP(recur(x, Cell::plain))},
    {"GRU", SHEAF_OP(recur(x, Cell::gru))},
    {"LSTM", SHEAF_OP(recur(x, Cell::lstm))},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return recurrent; }

}  // namespace sheaf::detail
