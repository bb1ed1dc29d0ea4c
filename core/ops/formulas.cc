#include "core/ops/formulas.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/fail.h"
#include "core/jobs/kinds.h"
#include "sheaf/ops.h"

// The functors' vocabulary (see core/kernels/portable.h) for tensors.
namespace sheaf::detail::symbolic {

/// The values of the formula at work on this thread.
struct Tape : Immovable {
  struct Entry {
    Operand operand() const { return tensor.defined() ? Operand(tensor) : Operand(number); }

    Tensor tensor;
    double number = 0;
  };

  explicit Tape(std::span<const Operand> inputs) : active_(current, this) {
    for (const Operand& x : inputs) {
      const bool is_tensor = x.tensor() != nullptr && x.tensor()->defined();
      entries.push_back({is_tensor ? widened(*x.tensor()) : Tensor(), x.number().as<double>()});
    }
  }

  static inline constinit thread_local Tape* current = nullptr;
  std::vector<Entry> entries;

 private:
  Override<Tape*> active_;
};

/// A place on the tape. It needs no destructor, which keeps the many formulas small.
struct Symbol {
  Symbol() = default;
  [[gnu::noinline]] explicit Symbol(double number) : place(Tape::current->entries.size()) {
    Tape::current->entries.push_back({{}, number});
  }

  Tape::Entry& entry() const { return Tape::current->entries[place]; }

  std::size_t place = 0;
};

[[gnu::noinline]] Symbol apply(MapOp op, Symbol a, Symbol b = {}, Symbol c = {}) {
  const auto count = static_cast<std::size_t>(traits_of(op).inputs);
  const Symbol result(0.0), given[] = {a, b, c};
  const auto is_real = [](Symbol x) {
    return x.entry().tensor.defined() && is_floating_point(x.entry().tensor.dtype());
  };
  // Numbers alone would meet in f32, on the CPU.
  if (Tape::Entry& last = given[count - 1].entry();
      !last.tensor.defined() && std::none_of(given, given + count, is_real))
    last.tensor = full({}, last.number, Tape::current->entries[0].tensor.options());
  const Operand operands[] = {a.entry().operand(), b.entry().operand(), c.entry().operand()};
  result.entry().tensor = map_span(op, {operands, count});
  return result;
}

// clang-format off
#define SHEAF_ONE(name, op) inline Symbol name(Symbol x) { return apply(MapOp::op, x); }
#define SHEAF_TWO(name, op) inline Symbol name(Symbol a, Symbol b) { return apply(MapOp::op, a, b); }
SHEAF_ONE(operator-, neg) SHEAF_ONE(sqrt, sqrt) SHEAF_ONE(exp, exp) SHEAF_ONE(log, log) SHEAF_ONE(log1p, log1p)
SHEAF_ONE(sin, sin) SHEAF_ONE(cos, cos) SHEAF_ONE(tan, tan) SHEAF_ONE(tanh, tanh) SHEAF_ONE(softplus, softplus)
SHEAF_TWO(operator+, add) SHEAF_TWO(operator-, sub) SHEAF_TWO(operator*, mul) SHEAF_TWO(operator/, div)
SHEAF_TWO(operator==, eq) SHEAF_TWO(operator!=, ne) SHEAF_TWO(operator<, lt) SHEAF_TWO(operator>, gt)
SHEAF_TWO(operator>=, ge) SHEAF_TWO(operator&&, logical_and) SHEAF_TWO(operator||, logical_or) SHEAF_TWO(pow, pow)
// These two are ops already. The first has a kink in its usual formula, where its slope is smooth.
SHEAF_ONE(logistic, sigmoid) SHEAF_TWO(times, weigh)
#undef SHEAF_ONE
#undef SHEAF_TWO
inline Symbol select(Symbol condition, Symbol a, Symbol b) { return apply(MapOp::where, condition, a, b); }
// clang-format on

inline Symbol greater_of(Symbol a, Symbol b) { return select(a > b, a, b); }
inline Symbol lesser_of(Symbol a, Symbol b) { return select(a < b, a, b); }
/// At 0 it has the slope of the left side, as does a formula that then asks whether `x > 0`.
inline Symbol abs(Symbol x) { return greater_of(x, -x); }
inline Symbol erfc(Symbol x) { return Symbol(1) - apply(MapOp::erf, x); }
inline Symbol gaussian(Symbol x) { return exp(-(x * x)); }
inline Symbol settled(Symbol /*g*/, Symbol gradient) { return gradient; }
/// The long ways only mend values at the ends of the range.
inline bool in_all_lanes(Symbol /*condition*/) { return true; }

}  // namespace sheaf::detail::symbolic

#define SHEAF_TARGET symbolic
#include "core/kernels/elementwise-inl.h"
#include "core/kernels/fused-inl.h"
#undef SHEAF_TARGET

namespace sheaf::detail {
namespace {

/// The tape starts with the inputs.
std::array<symbolic::Symbol, Loop::max_operands> input_symbols() {
  std::array<symbolic::Symbol, Loop::max_operands> symbols;
  for (std::size_t i = 0; i < symbols.size(); ++i) symbols[i].place = i;
  return symbols;
}

template <class Functor>
std::vector<Tensor> outputs_of() {
  symbolic::Symbol symbols[Functor::outputs];
  Functor::apply(symbols, input_symbols().data());
  std::vector<Tensor> outputs;
  for (const symbolic::Symbol symbol : symbols) outputs.push_back(symbol.entry().tensor);
  return outputs;
}

}  // namespace

Tensor by_formula(MapOp op, std::span<const Operand> inputs) {
  using namespace symbolic;
  const Tape tape(inputs);
  const auto symbols = input_symbols();
  switch (op) {
#define SHEAF_CASE(Functor, name) \
  case MapOp::name: return evaluate<Functor>(symbols.data()).entry().tensor;
    SHEAF_SMOOTH_GRADIENT_OPS(SHEAF_CASE)
#undef SHEAF_CASE
    default: fail("{}: has no formula in ordinary ops", name_of(op));
  }
}

std::vector<Tensor> by_formula(FusedOp op, std::initializer_list<Operand> inputs) {
  const symbolic::Tape tape(inputs);
  switch (op) {
    case FusedOp::lstm_cell: return outputs_of<symbolic::LstmCell>();
    case FusedOp::gru_cell: return outputs_of<symbolic::GruCell>();
    case FusedOp::normal_sample: return outputs_of<symbolic::NormalSample>();
    case FusedOp::tanh_normal_sample: return outputs_of<symbolic::TanhNormalSample>();
    case FusedOp::tanh_normal_log_prob: return outputs_of<symbolic::TanhNormalLogProb>();
    case FusedOp::standardize: return outputs_of<symbolic::Standardize>();
    case FusedOp::normalize: return outputs_of<symbolic::Normalize>();
    case FusedOp::cross: return outputs_of<symbolic::Cross>();
    default: fail("{}: has no formula in ordinary ops", name_of(op));
  }
}

}  // namespace sheaf::detail
