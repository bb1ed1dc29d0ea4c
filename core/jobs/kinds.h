#pragma once

// Every kind of job. A job is a plain struct that describes one piece of work, and is never empty. Ops check the
// arguments and allocate the results before they make one.
//
// Each has a `name` for profiles and messages, a `device` or else a `loop` that has one, and a `list`. That calls
// `range(use, address, dtype, count)` or `range(use, address, dtype, sizes, strides)` for all the memory that the job
// uses. Absent operands that it would only read may be listed too. Each address is passed once, as the member itself
// and not a copy, since a recording moves jobs to other memory that way.

#include <array>
#include <cmath>

#include "core/jobs/loop.h"
#include "core/kernels/convert.h"
#include "core/kernels/divisor.h"
#include "core/kernels/map_op.h"

// clang-format off
#define SHEAF_JOBS(X)                                                                                               \
  X(Map) X(MapList) X(Fused) X(RowWise) X(Iota) X(Reduce) X(ListNorm) X(Gemm) X(RowCopies) X(Indexed) X(Bounds)     \
  X(Nonzero) X(Unravel) X(Sort) X(Search) X(Random) X(Cumsum) X(Cumprod) X(Gae) X(ExtractScale) X(ExtractScaleGrad) \
  X(Adam) X(Chain) X(Sums) X(Transfer) X(Collective) X(Lend) X(Wait) X(Replay)
// clang-format on

namespace sheaf::detail {

class Peers;

namespace scalar_math {
extern const MapTraits map_traits[];
}
inline const MapTraits& traits_of(MapOp op) { return scalar_math::map_traits[static_cast<int>(op)]; }
inline const char* name_of(MapOp op) { return traits_of(op).name; }
const char* name_of(FusedOp op);
const char* name_of(RowOp op);

/// Converts operands 1 and up to `compute`, applies the functor, and converts the result to operand 0's type. An input
/// either is operand 0 exactly or does not overlap it. Only functors that `accepts_integers` get i64.
struct Map {
  const char* name() const { return name_of(op); }
  void list(auto& range) const { loop.list(range, 1); }

  MapOp op;
  DType compute;
  Loop loop;
};

/// One Map of a list. Its result is a contiguous line. So is each input, or else it is one element of any type.
struct MapSlot {
  static constexpr int most_inputs = 3;
  struct Input : Address {
    DType dtype;
    bool is_single;
  };

  Address out;
  std::int64_t numel;
  Input inputs[most_inputs];
};

/// Many Maps of one real type in one kernel, for the ops of SHEAF_LIST_OPS. None reads or writes what another writes.
struct MapList {
  const char* name() const { return name_of(op); }
  void list(auto& range) const {
    for (const MapSlot& slot : slots) {
      range(Use::write, slot.out, dtype, slot.numel);
      for (const MapSlot::Input& x : slot.inputs) range(Use::read, x, x.dtype, x.is_single ? 1 : slot.numel);
    }
  }

  MapOp op;
  Device device;
  DType dtype;
  std::span<const MapSlot> slots;
  /// Each stands in for that input wherever it is absent.
  std::array<double, MapSlot::most_inputs> numbers;
};

/// The loop holds the functor's outputs, then its inputs, which overlap only as a Map's may. `compute` is f32 or f64.
struct Fused {
  const char* name() const { return name_of(op); }
  void list(auto& range) const { loop.list(range, outputs); }

  FusedOp op;
  int outputs;
  DType compute;
  Loop loop;
};

/// Runs a functor of rows-inl.h on each row of a loop that has been `simplify_around`. The operands are as RowOperands
/// has them, and do not overlap. An output that is not wanted is an immediate.
struct RowWise {
  const char* name() const { return name_of(op); }
  void list(auto& range) const {
    for (int i = 0; i < loop.count; ++i)
      loop.list(range, i, i < outputs && loop.operands[i].data ? Use::write : Use::read);
  }

  RowOp op;
  int outputs;
  DType compute;
  Loop loop;
  /// For a functor that may refuse a row, as in a Bounds job. With no message, the row has a bad index.
  const char *caller = nullptr, *message = nullptr;
};

/// Writes 0 to `numel` - 1.
struct Iota {
  static const char* name() { return "arange"; }
  void list(auto& range) const { range(Use::write, out, DType::i64, numel); }

  Device device;
  Address out;
  std::int64_t numel;
};

/// Reduces a contiguous [outer, length, inner] to [outer, inner], in the compute type of `in_dtype`. A mean and a sum
/// of squares have the range of f64 on the way. The result does not vary from run to run.
struct Reduce {
  const char* name() const;
  void list(auto& range) const {
    range(Use::write, out, out_dtype, outer * inner);
    range(Use::read, in, in_dtype, outer * length * inner);
  }

  ReduceOp op;
  Device device;
  Address in;
  DType in_dtype;
  Address out;
  DType out_dtype;
  std::int64_t outer, length, inner;
  /// Divides a floating-point sum before it is stored, and a mean then overflows only if its value does.
  double divisor = 1;
};

/// The 2-norm of several contiguous lines together, worked out in f64.
struct ListNorm {
  struct Line : Address {
    DType dtype;
    std::int64_t numel;
  };

  static const char* name() { return "norm"; }
  void list(auto& range) const {
    for (const Address* x : {&norm, &factor}) range(Use::write, *x, dtype, 1);
    for (const Line& line : lines) range(Use::read, line, line.dtype, line.numel);
  }
  /// What brings a norm down to the limit, as PyTorch has it.
  static SHEAF_INLINE double factor_for(double norm, double limit) {
    const double ratio = limit / (norm + 1e-6);
    return ratio > 1 ? 1 : ratio;
  }

  Device device;
  std::span<const Line> lines;
  /// f32 or f64.
  DType dtype;
  Address norm, factor;
  double limit;
};

/// A batch of row-major matrices, each stored as it is or as its transpose.
struct Matrix : Address {
  bool transposed;
  /// Elements between stored rows, at least the length of one; and between matrices, positive when there are several.
  std::int64_t ld, batch_stride;
};

/// `c = activation(a @ b)`, with `bias` or the old `c` added first. All share one floating-point type.
struct Gemm {
  const char* name() const;
  void list(auto& range) const {
    const auto read = [&](const Matrix& x, std::int64_t rows, std::int64_t columns) {
      const std::int64_t strides[] = {x.batch_stride, x.transposed ? 1 : x.ld, x.transposed ? x.ld : 1};
      range(Use::read, x, dtype, std::array{batch, rows, columns}, strides);
    };
    range(accumulate ? Use::update : Use::write, c, dtype, batch * m * n);
    read(a, m, k);
    read(b, k, n);
    range(Use::read, bias, dtype, n);
    range(Use::read, gate, dtype, m * n);
  }
  /// The activation, as a pass of its own over the result.
  Map activation_pass() const;
  /// Whether launching it costs a GPU more than running it. The limits are estimates, which the kit's benchmarks test.
  bool is_small() const {
    return dtype == DType::f32 && !allows_tf32 && batch == 1 && k <= 256 && m * n * k <= 1 << 20;
  }

  Device device;
  DType dtype;
  std::int64_t batch, m, n, k;
  /// [m, k] and [k, n].
  Matrix a, b;
  /// Contiguous [batch, m, n].
  Address c;
  /// Absent, or a contiguous [n] to add to each row. Never together with `accumulate` or a batch.
  Address bias = {};
  bool accumulate = false;
  /// Never together with a batch.
  Activation activation = Activation::none;
  /// Only for f32 on a GPU.
  bool allows_tf32 = false;
  /// Absent, or the result of a ReLU, laid out as `c`, to apply that ReLU's gradient last. Only a capture sets it, for
  /// a small product on the CPU.
  Address gate = {};
};

/// Copies `rows` runs of `bytes` each. Steps are in bytes.
struct RowCopy {
  Address to, from;
  std::int64_t to_step, from_step, rows, bytes;
};

/// Several copies in one kernel. Nothing that one writes is read or written by another.
struct RowCopies {
  static constexpr std::size_t most = 640;

  static const char* name() { return "copy_rows"; }
  void list(auto& range) const {
    for (const RowCopy& copy : copies) {
      const std::int64_t to_strides[] = {copy.to_step, 1}, from_strides[] = {copy.from_step, 1};
      const std::array all = {size, copy.bytes}, moved = {copy.rows, copy.bytes};
      range(scatters ? Use::update : Use::write, copy.to, DType::u8, scatters ? all : moved, to_strides);
      range(Use::read, copy.from, DType::u8, positions.data && !scatters ? all : moved, from_strides);
    }
    range(Use::read, positions, DType::i64, copies[0].rows);
  }

  /// A string literal, for an error.
  const char* op;
  Device device;
  std::span<const RowCopy> copies;
  /// Absent, or for each row of every copy, which of `size` source rows it takes. These are treated as for Indexed.
  Address positions;
  std::int64_t size;
  /// The positions are those of the rows that are written instead.
  bool scatters = false;
};

enum class IndexMode : std::uint8_t { read, write, add };  // `add` never gets half precision.

/// Moves elements between a dense tensor and scattered places of an indexed one.
///
/// The loop's operand 0 is the dense tensor and operand 1 the indexed one, both of one type. Each further operand
/// holds i32 or i64 positions along one of `axes`, and adds `position * stride` to operand 1's offset. A negative
/// position counts from the end. On the CPU a read refuses one that is out of range, and those of a write have passed a
/// Bounds job. A GPU skips an element whose position is out of range, and throws at the next synchronisation.
struct Indexed {
  struct Axis {
    std::int64_t size, stride;
    int number;
  };
  /// As that of a Bounds job.
  static constexpr const char* message = "{0}: index {1} is out of range for axis {3} of size {2}";

  const char* name() const;
  void list(auto& range) const {
    loop.list(range, 0, mode == IndexMode::read ? Use::write : Use::read);
    std::int64_t sizes[2 * max_rank], strides[2 * max_rank];
    const int rank = loop.rank + loop.count - 2;
    for (int i = 0; i < rank; ++i) {
      sizes[i] = i < loop.rank ? loop.shape[i] : axes[i - loop.rank].size;
      strides[i] = i < loop.rank ? loop.operands[1].strides[i] : axes[i - loop.rank].stride;
    }
    range(mode == IndexMode::read ? Use::read : Use::update, loop.operands[1], loop.operands[1].dtype,
          std::span(sizes, sizes + rank), strides);
    for (int i = 2; i < loop.count; ++i) loop.list(range, i, Use::read);
  }

  /// A string literal, for that error.
  const char* op;
  IndexMode mode;
  Loop loop;
  Axis axes[max_rank];
};

/// Refuses contiguous values that are not from `first` to `last`. They are i32, i64 or f64, in which a fraction counts
/// as the next whole number and only finite ones pass. A GPU reports one as it does for Indexed.
struct Bounds {
  static const char* name() { return "check_bounds"; }
  void list(auto& range) const { range(Use::read, values, dtype, numel); }
  SHEAF_INLINE std::int64_t size() const { return last < INT64_MAX ? last + 1 : last; }
  template <class T>
  SHEAF_INLINE bool admits(T x) const {
    if constexpr (std::integral<T>)
      return (x >= first) & (x <= last);
    else
      return x > static_cast<double>(first) - 1 && (last == INT64_MAX ? x < INFINITY : x <= static_cast<double>(last));
  }

  const char* op;
  Device device;
  Address values;
  DType dtype;
  std::int64_t numel, first, last;
  /// A literal to throw. In it, {0} is `op`, {1} the value, {2} `size()` and {3} `note`.
  const char* message;
  std::int64_t note;
};

/// Writes the positions of the true elements, in order, and gives the host their count.
struct Nonzero {
  static const char* name() { return "nonzero"; }
  void list(auto& range) const {
    range(Use::update, positions, DType::i64, numel);
    range(Use::read, mask, DType::boolean, numel);
  }

  Device device;
  Address mask, positions;
  std::int64_t numel;
  std::int64_t* count;
};

/// Turns `count` row-major positions into [count, rank] coordinates.
struct Unravel {
  static const char* name() { return "unravel"; }
  void list(auto& range) const {
    range(Use::write, coordinates, DType::i64, count * rank);
    range(Use::read, positions, DType::i64, count);
  }

  Device device;
  Address positions, coordinates;
  std::int64_t count;
  int rank;
  Divisor sizes[max_rank];
};

/// Writes the first `keep` of the positions that sort each row of a contiguous [rows, length], stably and by
/// `ordered_bits`. Keys are f32, f64 or i64.
struct Sort {
  static const char* name() { return "sort"; }
  void list(auto& range) const {
    range(Use::write, positions, DType::i64, rows * keep);
    range(Use::read, keys, dtype, rows * length);
  }

  Device device;
  Address keys;
  DType dtype;
  Address positions;
  std::int64_t rows, length, keep;
  bool descending;
};

/// Finds where each of [rows, count] `shares` of its row's total lies among the [rows, length] running `sums`. Both are
/// contiguous f64.
struct Search {
  static const char* name() { return "search"; }
  void list(auto& range) const {
    range(Use::write, positions, DType::i64, rows * count);
    range(Use::read, sums, DType::f64, rows * length);
    range(Use::read, shares, DType::f64, rows * count);
  }

  Device device;
  Address sums, shares, positions;
  std::int64_t rows, length, count;
};

/// A generator's state. It lives on the device, so that a captured graph draws new numbers at each replay.
struct PhiloxState {
  std::uint64_t seed, stream;
  /// The next unused block.
  std::uint64_t offset;
  /// The back end's own; 0 between calls.
  std::uint64_t scratch;
};

enum class Distribution : std::uint8_t { uniform, normal, integer };

/// Fills contiguous memory as core/kernels/philox.h lays out, and moves the state past the blocks that it used.
struct Random {
  const char* name() const;
  void list(auto& range) const {
    range(Use::write, out, dtype, numel);
    range(Use::update, state, DType::i64, std::int64_t{sizeof(PhiloxState) / 8});
    range(Use::read, stored_count, DType::i64, 1);
  }

  Distribution distribution;
  /// Floating point for `uniform` and `normal`, i64 for `integer`.
  DType dtype;
  /// `integer` draws from [low, low + count).
  std::int64_t low = 0;
  std::uint64_t count = 0;
  /// If present, the count is there. One under 1 is treated as a bad position of an Indexed.
  Address stored_count = {};
  Device device = {};
  Address state = {}, out = {};
  std::int64_t numel = 0;
};

/// Running sums along the middle axis of a contiguous [outer, length, inner], of a compute type.
struct Cumsum {
  static const char* name() { return "cumsum"; }
  void list(auto& range) const {
    range(Use::write, out, dtype, outer * length * inner);
    range(Use::read, in, dtype, outer * length * inner);
  }

  Device device;
  DType dtype;
  Address in, out;
  std::int64_t outer, length, inner;
  bool starts_at_end = false;
};

/// Running products, laid out likewise. Given `grad`, which is theirs, `out` gets the gradient of `in` instead.
struct Cumprod {
  const char* name() const { return grad.data ? "cumprod_grad" : "cumprod"; }
  void list(auto& range) const {
    range(Use::write, out, dtype, outer * length * inner);
    for (const Address* x : {&in, &grad}) range(Use::read, *x, dtype, outer * length * inner);
    if (grad.data) range(Use::write, scratch, DType::i64, 2 * outer * length * inner);
  }

  Device device;
  DType dtype;
  Address in, out;
  std::int64_t outer, length, inner;
  /// The scratch memory has two words for each element.
  Address grad = {}, scratch = {};
};

/// Every array is a contiguous [outer, length, inner], with time in the middle.
struct Gae {
  static const char* name() { return "gae"; }
  void list(auto& range) const {
    for (const Address* x : {&advantage, &target}) range(Use::write, *x, dtype, outer * length * inner);
    for (const Address* x : {&reward, &value, &next_value}) range(Use::read, *x, dtype, outer * length * inner);
    for (const Address* x : {&done, &terminated}) range(Use::read, *x, DType::boolean, outer * length * inner);
  }

  Device device;
  DType dtype;
  Address reward, value, next_value, done, terminated, advantage, target;
  std::int64_t outer, length, inner;
  double gamma, lambda;
};

/// NormalParamExtractor. The loop's operands are the scale and the raw half of the input, of one real type.
struct ExtractScale {
  static const char* name() { return "extract_scale"; }
  void list(auto& range) const { loop.list(range, 1); }

  ScaleRule rule;
  Loop loop;
};

/// Its gradient, both halves in one pass. `loc` holds the left half of the input's gradient and the location's
/// gradient. `scale` holds the right half, the raw input and the scale's gradient, and may be empty. An absent gradient
/// is an immediate 0; everything else has one type.
struct ExtractScaleGrad {
  static const char* name() { return "extract_scale_grad"; }
  void list(auto& range) const {
    loc.list(range, 1);
    scale.list(range, 1);
  }

  Device device;
  ScaleRule rule;
  Loop loc, scale;
};

/// One parameter of an Adam step. All arrays are contiguous, and the moments are in the compute type. `steps` counts
/// the steps so far, and the kernel adds one.
struct AdamSlot {
  Address parameter, grad, exp_avg, exp_avg_sq, steps;
  std::int64_t numel;
};

/// One step over parameters of one floating-point type.
struct Adam {
  static const char* name() { return "adam"; }
  void list(auto& range) const {
    for (const AdamSlot& slot : slots) {
      range(Use::update, slot.parameter, dtype, slot.numel);
      range(Use::read, slot.grad, dtype, slot.numel);
      range(Use::update, slot.exp_avg, compute_type(dtype), slot.numel);
      range(Use::update, slot.exp_avg_sq, compute_type(dtype), slot.numel);
      range(Use::update, slot.steps, DType::i64, 1);
    }
    range(Use::read, lr, DType::f64, 1);
    range(Use::update, scratch, DType::i64, 1);
  }

  Device device;
  DType dtype;
  AdamRule rule;
  std::span<const AdamSlot> slots;
  /// The rate is on the device, so that a captured graph follows a schedule. The scratch word is 0 between calls.
  Address lr, scratch;
};

/// Maps and Fused jobs over one loop, in one kernel. Only a capture makes these.
///
/// Each element has registers of the compute type. The first hold the loop's operands, outputs first, and the rest hold
/// values on the way. An output may also be an input, exactly, which no link reads once the output is written.
struct Chain {
  static constexpr int most_links = 24, most_registers = 32, most_axes = 4, longest_sum = 4096;
  /// Over more elements a GPU's time goes to memory and not to launches, and each op's own kernel moves that better.
  /// This is an estimate, which the kit's benchmarks test.
  static constexpr std::int64_t largest_on_gpu = 1 << 20;
  struct Link {
    static constexpr int most_operands = 10;

    /// Whether `op` is a FusedOp, or else a MapOp.
    bool is_fused;
    std::uint8_t op, outputs, count, registers[most_operands];
  };

  static const char* name() { return "chain"; }
  void list(auto& range) const {
    loop.list(range, outputs);
    if (sum.in.data == nullptr) return;
    range(Use::write, sum.in, compute, loop.numel);
    range(Use::write, sum.out, sum.out_dtype, sum.outer);
  }

  int outputs;
  DType compute;
  Loop loop;
  int length;
  Link links[most_links];
  /// Absent or, on a GPU, a sum or a sum of squares over the rows of a contiguous output.
  Reduce sum;
};

/// Several sums in f32 with no divisor, in one kernel on a GPU. None reads or writes what another writes. Only a
/// capture makes these.
struct Sums {
  static constexpr std::size_t most = 8;
  /// The elements of one input. A larger sum gains little, and would keep its input alive until the others are ready.
  static constexpr std::int64_t largest = 1 << 20;

  static const char* name() { return "sums"; }
  void list(auto& range) const {
    for (const Reduce& line : lines) line.list(range);
  }

  Device device;
  std::span<const Reduce> lines;
};

/// Copies to, from or between GPUs, in order with the work on both sides. `device` is the source if that is a GPU.
struct Transfer {
  const char* name() const { return to.storage->device.is_cpu() ? "copy_to_host" : "copy_to_gpu"; }
  void list(auto& range) const {
    range(Use::write, to, DType::u8, bytes);
    range(Use::read, from, DType::u8, bytes);
  }

  Device device;
  Address to, from;
  std::int64_t bytes;
  /// The host's side is pinned, and is kept until the copy is done. Otherwise it is done with on return, and a copy to
  /// the host counts as a Wait.
  bool is_queued;
};

/// An all-reduce or a broadcast among processes, in place on a contiguous tensor. Its `peers` run it.
struct Collective {
  const char* name() const { return root < 0 ? "all_reduce" : "broadcast"; }
  void list(auto& range) const {
    range(Use::update, buffer, dtype, count);
    range(Use::update, turn, DType::u8, 1);
  }

  Device device;
  Peers* peers;
  /// All collectives claim to change the byte at `turn`, so that no pass changes their order, which all ranks share.
  Address buffer, turn;
  DType dtype;
  std::int64_t count;
  /// -1 for an all-reduce, whose `op` is a sum, a maximum or a minimum.
  int root;
  ReduceOp op;
  /// A plain one only starts, and its caller waits for it later. In a replay there is no such caller.
  bool is_replayed = false;
};

/// Says that code outside the back ends is about to use a tensor: the host, a user's kernel, MPI or NCCL. There is
/// nothing to run.
struct Lend {
  static const char* name() { return "lend"; }
  void list(auto& range) const { range(use, first, dtype, sizes, strides.begin()); }

  Device device;
  Use use;
  Address first;
  DType dtype;
  Shape sizes, strides;
};

/// Makes the host wait for this thread's work on the device, and throws any fault that a kernel has met.
struct Wait {
  static const char* name() { return "synchronize"; }
  void list(auto& /*range*/) const {}

  Device device;
};

class Graph;

/// Replays a captured step. The ranges leave out the memory that the graph keeps to itself.
struct Replay {
  static const char* name() { return "CapturedStep"; }
  void list(auto& range) const {
    for (const Range& x : ranges) range(x.use, x.first, x.dtype, x.sizes, x.strides.begin());
  }

  Device device;
  const Graph* graph;
  std::span<const Range> ranges;
};

}  // namespace sheaf::detail
