#pragma once

// Shows a thread's ops to an exporter, which needs the shapes and axes that jobs have lost. Only a few basic ops are
// shown. While a thread is tapped, a fused op takes its definition in those, and views need no showing at all.

#include <functional>
#include <variant>
#include <vector>

#include "core/jobs/kinds.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

/// The basic ops. Each comment names the inputs, of which a bias may be undefined.
namespace basic {

/// The functor's. They meet in the type `common`, and broadcast to the result.
struct Map {
  MapOp op;
  DType common;
};
/// None. Counts from 0.
struct Count {};
/// One tensor, for these five.
struct Reduce {
  ReduceOp op;
  /// Bit `i` stands for axis `i`.
  unsigned axes;
  double divisor;
};
struct Softmax {
  int axis;
  bool is_log;
};
struct Cumsum {
  int axis;
};
struct Order {
  int axis;
  bool descending;
};
struct Flip {
  Shape axes;
};
/// The tensor, and the number for a constant border.
struct Pad {
  Shape before, after;
  std::string_view mode;
};
/// The parts. They are stacked if the result has one more axis.
struct Join {
  int axis;
};
/// The indexed tensor, the dense one (undefined for a read), and the positions along each of `chosen`. See Selection.
struct Select {
  IndexMode mode;
  Shape shape, walks, chosen;
};
/// The sorted rows and the values.
struct Search {
  bool is_after;
};
/// Two batches of matrices.
struct Product {};
/// x, the weight and the bias, for these two.
struct Linear {
  Activation activation;
};
struct LayerNorm {
  double eps;
};

/// A Convolution takes the images, the weight and the bias. A Pooling takes the images.
using Op = std::variant<Map, Count, Reduce, Softmax, Cumsum, Order, Flip, Pad, Join, Select, Search, Product, Linear,
                        LayerNorm, Convolution, Pooling>;

}  // namespace basic

struct OpCall {
  basic::Op op;
  std::vector<Operand> inputs;
  /// What it writes to, unless it makes its own result.
  const TensorImpl* out = nullptr;
};

class Tap {
 public:
  /// Calls `run`, with the thread not tapped. That returns the result, or nothing if the call has an `out`.
  virtual Tensor on_op(const OpCall& call, const std::function<Tensor()>& run) = 0;

 protected:
  ~Tap() = default;
};

inline bool is_tapped() { return __builtin_expect(thread_context.tap != nullptr, false); }

/// An op starts with `if (is_tapped()) return tapped(..., [&] { return itself(...); })`.
template <class Run>
[[gnu::cold, gnu::noinline]] auto tapped(const OpCall& call, const Run& run) {
  if constexpr (std::is_void_v<decltype(run())>)
    thread_context.tap->on_op(call, [&] { return run(), Tensor(); });
  else
    return thread_context.tap->on_op(call, std::cref(run));
}

}  // namespace sheaf::detail
