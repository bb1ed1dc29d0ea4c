#include "core/ops/map_rules.h"

#include <array>
#include <vector>

#include "core/autograd/node.h"
#include "core/jobs/kinds.h"
#include "core/ops/formulas.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

using Operands = std::span<const Operand>;

/// Where a rule keeps a source: the result is in slot 0, and the inputs follow it. -1 if it needs no keeping.
int slot_of(Source source) {
  return source >= Source::result && source <= Source::third
             ? static_cast<int>(source) - static_cast<int>(Source::result)
             : -1;
}

void give_zeros(Backward& pass, int input) {
  pass.add_to_part(input, [](const Tensor& /*total*/, bool /*has_values*/) {});
}

/// Runs a rule on its saved arguments, once they have their history back.
Tensor with_history(const Backward& pass, const GradientRule& rule, std::span<Operand> arguments) {
  Tensor restored[max_map_inputs];
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const int slot = slot_of(rule.from[i]);
    if (const Tensor* saved = arguments[i].tensor(); saved != nullptr && slot >= 0)
      arguments[i] = restored[i] = slot == 0 ? pass.as_output(0, *saved) : pass.as_input(slot - 1, *saved);
  }
  return map_span(rule.op, arguments);
}

/// Runs an op's gradient rules. One with no slots holds nothing, and so serves any number of passes.
template <std::size_t Slots>
struct MapRule {
  static constexpr bool is_differentiable = true;

  MapOp op;
  int inputs;
  std::array<SavedOperand, Slots> kept = {};

  void operator()(Backward& pass) const {
    const int alone = inputs - (!pass.creates_graph() && give_last_two(pass) ? 2 : 0);
    for (int i = 0; i < alone; ++i) {
      if (pass.needs(i)) give(pass, i);
    }
  }

  Operand source(const Backward& pass, Source which) const {
    if (const int slot = slot_of(which); Slots > 0 && slot >= 0) return pass.unpack(kept.data()[slot]);
    return which == Source::grad ? Operand(pass.grad()) : Operand(0);
  }

  void give(Backward& pass, int input) const {
    const GradientRule& rule = traits_of(op).gradients[input];
    if (rule.from[0] == Source::unused) return give_zeros(pass, input);
    if (rule.op == MapOp::copy) return pass.give(input, pass.grad());
    std::array<Operand, max_map_inputs> arguments = {0, 0, 0, 0};
    std::size_t count = 0;
    for (; count < arguments.size() && rule.from[count] != Source::unused; ++count)
      arguments[count] = source(pass, rule.from[count]);
    const std::span given(arguments.data(), count);
    if (pass.creates_graph()) return pass.give(input, with_history(pass, rule, given));
    if (!pass.is_leaf_like_result(input)) return pass.give(input, map_span(rule.op, given));
    // A leaf keeps its buffer, so a gradient that is made elsewhere would have to be copied.
    pass.produce(input, [&](const Tensor& total, bool adds) {
      if (!adds) {
        map_into(total, rule.op, given);
      } else if (rule.op == MapOp::weigh) {
        map_in_place("backward", MapOp::add_weighed, {total, given[0], given[1]});
      } else {
        total.add_(map_span(rule.op, given));
      }
    });
  }

  /// In one kernel, if the op has one for that and both are needed.
  bool give_last_two(Backward& pass) const {
    const bool is_normal = op == MapOp::normal_log_prob;
    if (!is_normal && op != MapOp::maximum && op != MapOp::minimum) return false;
    if (!pass.needs(inputs - 2) || !pass.needs(inputs - 1)) return false;
    const Operand g = pass.grad(), a = source(pass, Source::first), b = source(pass, Source::second);
    Tensor first = empty_like(pass.grad()), second = empty_like(first);
    if (is_normal)
      run_fused(FusedOp::normal_log_prob_grad, {first, second}, {g, a, b, source(pass, Source::third)});
    else
      run_fused(FusedOp::maximum_grad, {first, second},
                {g, op == MapOp::maximum ? a : b, op == MapOp::maximum ? b : a});
    pass.give(inputs - 2, std::move(first));
    pass.give(inputs - 1, std::move(second));
    return true;
  }
};

#define SHEAF_COUNT(Functor, name) +1  // NOLINT(bugprone-macro-parentheses)
constexpr int first_smooth_gradient = (0 SHEAF_MAP_OPS(SHEAF_COUNT)) - (0 SHEAF_SMOOTH_GRADIENT_OPS(SHEAF_COUNT)),
              first_gradient = first_smooth_gradient - (0 SHEAF_STEP_GRADIENT_OPS(SHEAF_COUNT));
#undef SHEAF_COUNT

/// The rule of an op that is itself a gradient.
struct SecondOrderRule {
  static constexpr bool is_differentiable = true;

  MapOp op;
  std::size_t inputs;
  std::array<SavedOperand, max_map_inputs> kept = {};

  void operator()(Backward& pass) const {
    std::vector<Tensor> values(inputs);
    std::vector<Operand> operands;
    const auto with = [&](const Tensor& first, const std::vector<Tensor>& rest) -> Operands {
      operands = {first};
      for (std::size_t i = 1; i < inputs; ++i)
        operands.push_back(rest[i].defined() ? Operand(rest[i]) : kept[i].number);
      return operands;
    };
    for (std::size_t i = 1; i < inputs; ++i)
      values[i] = pass.as_input(static_cast<int>(i), pass.unpack(kept[i].tensor));
    if (pass.needs(0)) pass.give(0, map_span(op, with(pass.grad(), values)));
    if (static_cast<int>(op) < first_smooth_gradient) {
      for (int i = 1; i < static_cast<int>(inputs); ++i) {
        if (pass.needs(i)) give_zeros(pass, i);
      }
      return;
    }
    for (std::size_t i = 1; i < inputs; ++i) values[i] = pass.unpack(kept[i].tensor);
    pass.give_by_definition(values, [&](const std::vector<Tensor>& x) {
      const Tensor first = pass.as_input(0, pass.unpack(kept[0].tensor));
      return std::vector{by_formula(op, with(first, x))};
    });
  }
};

template <class Rule>
void record_rule(MapOp op, const Tensor& result, Operands inputs, Rule rule) {
  Recording recording(name_of(op), inputs.size(), std::move(rule));
  const Tensor no_tensor;
  for (const Operand& input : inputs) recording.input(input.tensor() != nullptr ? *input.tensor() : no_tensor);
  recording.output(result);
}

template <std::size_t Slots>
void attach(MapOp op, const Tensor& result, Operands inputs, unsigned slots) {
  MapRule<Slots> rule = {op, static_cast<int>(inputs.size())};
  for (std::size_t slot = 0; slot != Slots; ++slot) {
    if ((slots >> slot & 1) != 0) rule.kept[slot] = SavedOperand(slot == 0 ? Operand(result) : inputs[slot - 1]);
  }
  record_rule(op, result, inputs, std::move(rule));
}

}  // namespace

void record_map(MapOp op, const Tensor& result, Operands inputs) {
  if (static_cast<int>(op) >= first_gradient) {
    SecondOrderRule rule = {op, inputs.size()};
    const bool is_smooth = static_cast<int>(op) >= first_smooth_gradient;
    for (std::size_t i = is_smooth ? 0 : 1; i < inputs.size(); ++i) rule.kept[i] = SavedOperand(inputs[i]);
    return record_rule(op, result, inputs, std::move(rule));
  }
  unsigned slots = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor() == nullptr || !impl(*inputs[i].tensor()).requires_grad) continue;
    for (const Source source : traits_of(op).gradients[i].from) {
      if (slot_of(source) >= 0) slots |= 1U << slot_of(source);
    }
  }
  (slots == 0 ? attach<0> : attach<max_map_inputs>)(op, result, inputs, slots);
}

}  // namespace sheaf::detail
