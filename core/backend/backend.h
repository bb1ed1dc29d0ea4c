#pragma once

// The seam between `core` and a back end: memory, and a handful of kernel families.
//
// `core` checks every argument and allocates every result before it calls, and never calls with an empty result. A
// call may return before the work is done, but work on one device happens in the order of the calls. Any thread may
// call, for any device.

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/backend/loop.h"
#include "core/observers.h"
#include "sheaf/runtime.h"

namespace sheaf::detail {

/// The type in which a kernel computes on elements of `dtype`: f32, f64 or i64.
constexpr DType compute_type(DType dtype) {
  if (!is_floating_point(dtype)) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

/// The functors of core/kernels/elementwise-inl.h.
enum class MapOp : std::uint8_t;
/// Those of core/kernels/fused-inl.h.
enum class FusedOp : std::uint8_t;

/// The first four are the functors of core/kernels/reductions-inl.h.
enum class ReduceOp : std::uint8_t { sum, sum_squares, max, min, argmax, argmin };

/// Reduces a contiguous [outer, length, inner] to [outer, inner], in the compute type of `in_dtype`. `length` is at
/// least 1. The result does not vary from run to run.
struct Reduce {
  ReduceOp op;
  Device device;
  const void* in;
  DType in_dtype;
  void* out;
  DType out_dtype;
  std::int64_t outer, length, inner;
  /// Divides a floating-point sum before it is stored, so that a mean of halves does not overflow.
  double divisor = 1;
};

/// A batch of row-major matrices, each stored as it is or as its transpose.
struct Matrix {
  const void* data;
  bool transposed;
  /// Elements between stored rows: at least the length of one.
  std::int64_t ld;
  /// Elements between matrices: positive when there are several.
  std::int64_t batch_stride;
};

enum class Activation : std::uint8_t { none, relu, tanh };

/// `c = activation(a @ b)`, with `bias` or the old `c` added first. All share one floating-point type, and all sizes
/// are at least 1.
struct Gemm {
  Device device;
  DType dtype;
  std::int64_t batch, m, n, k;
  /// [m, k] and [k, n].
  Matrix a, b;
  /// Contiguous [batch, m, n].
  void* c;
  /// Null, or a contiguous [n] to add to each row. Never together with `accumulate` or a batch.
  const void* bias = nullptr;
  bool accumulate = false;
  /// Never together with a batch.
  Activation activation = Activation::none;
};

/// Copies `rows` runs of `bytes` each. Both are at least 1, and steps are in bytes.
struct RowCopy {
  char* to;
  const char* from;
  std::int64_t to_step, from_step, rows, bytes;
};

/// Several copies in one kernel. Nothing that one writes is read or written by another.
struct RowCopies {
  static constexpr std::size_t most = 640;

  /// A string literal, for an error.
  const char* op;
  Device device;
  std::span<const RowCopy> copies;
  /// Null, or for each row of every copy, which of `size` source rows it takes. These are treated as for Indexed.
  const std::int64_t* positions;
  std::int64_t size;
};

enum class IndexMode : std::uint8_t { read, write, add };  // `add` never gets half precision.

/// Moves elements between a dense tensor and scattered places of an indexed one.
///
/// The loop's operand 0 is the dense tensor and operand 1 the indexed one, both of one type. Each further operand
/// holds i32 or i64 positions along one of `axes`, and adds `position * stride` to operand 1's offset. A negative
/// position counts from the end. `core` has checked positions that were in host memory; a GPU skips an element whose
/// position is out of range, and throws at the next synchronisation.
struct Indexed {
  struct Axis {
    std::int64_t size, stride;
  };

  /// A string literal, for that error.
  const char* op;
  IndexMode mode;
  Loop loop;
  Axis axes[max_rank];
};

/// Writes the positions that sort each row of a contiguous [rows, length], stably. Keys are f32, f64 or i64, and any
/// NaN among them is positive and quiet, so that it sorts last by its bits.
struct Sort {
  Device device;
  const void* keys;
  DType dtype;
  std::int64_t* positions;
  std::int64_t rows, length;
  bool descending;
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
  Distribution distribution;
  Device device;
  PhiloxState* state;
  void* out;
  /// Floating point for `uniform` and `normal`, i64 for `integer`.
  DType dtype;
  std::int64_t numel;
  /// `integer` draws from [low, low + range).
  std::int64_t low = 0;
  std::uint64_t range = 0;
  /// For a GPU only: if set, the range is there, on the device. One under 1 is a fault, as for Indexed.
  const std::int64_t* device_range = nullptr;
};

/// Running sums along the middle axis of a contiguous [outer, length, inner], of a compute type.
struct Cumsum {
  Device device;
  DType dtype;
  const void* in;
  void* out;
  std::int64_t outer, length, inner;
};

/// Every array is a contiguous [outer, length, inner], with time in the middle.
struct Gae {
  Device device;
  DType dtype;
  const void *reward, *value, *next_value;
  const bool *done, *terminated;
  void *advantage, *target;
  std::int64_t outer, length, inner;
  double gamma, lambda;
};

/// Gives `count` classes and their log-probabilities. Result `i` is for row `i % rows` of the logits.
struct Categorical {
  Device device;
  DType dtype;
  /// Contiguous [rows, classes].
  const void* logits;
  /// In the compute type. If null, `chosen` is given and not drawn, and one that is out of range is as for Indexed.
  const void* uniform;
  std::int64_t* chosen;
  void* log_prob;
  std::int64_t count, rows, classes;
};

/// The functors of core/kernels/scale_mappings-inl.h.
enum class ScaleMapping : std::uint8_t { softplus, exp, expln, relu, identity };

/// `max(mapping(raw + bias) + floor, lower_bound)`.
struct ScaleRule {
  ScaleMapping mapping;
  double bias, floor, lower_bound;
};

/// One parameter of an Adam step. All arrays are contiguous.
struct AdamSlot {
  void* parameter;
  const void* grad;
  /// In the compute type.
  void* exp_avg;
  void* exp_avg_sq;
  /// On the device: the steps taken so far. The kernel adds one.
  std::int64_t* steps;
  /// At least 1.
  std::int64_t numel;
};

/// One step over parameters of one floating-point type, by the functor of core/kernels/adam-inl.h.
struct Adam {
  Device device;
  DType dtype;
  std::span<const AdamSlot> slots;
  /// On the device, so that a captured graph follows a schedule.
  const double* lr;
  /// On the device, for the back end's own use; 0 between calls.
  std::int64_t* scratch;
  double beta1, beta2, eps, weight_decay;
  /// AdamW: decay shrinks the parameter and stays out of the gradient.
  bool decoupled;
};

class Backend {
 public:
  /// At least one byte, aligned to 64. Throws OutOfMemoryError, or an Error for a device that does not exist.
  virtual void* allocate(Device device, std::size_t bytes) = 0;
  /// Queued work may still be using the memory.
  virtual void release(Device device, void* data, std::size_t bytes) noexcept = 0;
  virtual MemoryStats memory_stats(Device device) = 0;
  virtual void empty_cache(Device device) = 0;
  virtual void synchronize(Device device) = 0;
  /// Copies between two devices, at least one of them this back end's, in order with the work on both. Host memory
  /// is done with on return; a copy to the host counts as a synchronisation.
  virtual void transfer(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) = 0;

  /// Converts operands 1 and up to `compute`, applies the functor, and converts the result to operand 0's type. An
  /// input either is operand 0 exactly or does not overlap it. Only functors that `accepts_integers` get i64.
  virtual void map(MapOp op, DType compute, const Loop& loop) = 0;
  /// The loop holds the functor's outputs, then its inputs, which they do not overlap. Computes in the compute type of
  /// the first output, which is real.
  virtual void fused(FusedOp op, const Loop& loop) = 0;
  /// Writes 0 to `numel` - 1.
  virtual void iota(Device device, std::int64_t* out, std::int64_t numel) = 0;
  virtual void reduce(const Reduce& job) = 0;
  virtual void gemm(const Gemm& job) = 0;
  virtual void index(const Indexed& job) = 0;
  virtual void copy_rows(const RowCopies& job) = 0;
  /// Writes the positions of the true elements, in order, and returns their count. `positions` has room for `numel`.
  virtual std::int64_t nonzero(Device device, const bool* mask, std::int64_t numel, std::int64_t* positions) = 0;
  virtual void sort(const Sort& job) = 0;
  virtual void random(const Random& job) = 0;
  /// These three run the functions of core/kernels/lines.h.
  virtual void cumsum(const Cumsum& job) = 0;
  virtual void gae(const Gae& job) = 0;
  virtual void categorical(const Categorical& job) = 0;

  /// NormalParamExtractor. The loop's operands are the scale and the raw half of the input, of one real type.
  virtual void extract_scale(const ScaleRule& rule, const Loop& scale) = 0;
  /// Its gradient, both halves in one pass. `loc` holds the left half of the input's gradient and the location's
  /// gradient. `scale` holds the right half, the raw input and the scale's gradient, and may be empty. An absent
  /// gradient is an immediate 0; everything else has one type.
  virtual void extract_scale_backward(const ScaleRule& rule, const Loop& loc, const Loop& scale) = 0;
  virtual void adam(const Adam& job) = 0;

 protected:
  // Back ends are never destroyed: a static Tensor may outlive any destructor, and CUDA is gone by then.
  ~Backend() = default;
};

/// Applies a product's activation to its result, in a pass of its own.
void activate(Backend& backend, const Gemm& job);

class StreamScope;
/// This thread's innermost `gpu::StreamGuard`. A worker takes its caller's while it works for it, to share its streams.
inline thread_local const StreamScope* stream_scope = nullptr;

Backend& cpu_backend();
/// Defined by `cuda/`, or by no_cuda.cc in a build without it, as is `gpu::device_count`.
Backend& cuda_backend();

/// Passes each call on to the device's own back end, and reports it to the Profiler, if there is one.
Backend& profiled_backend();

inline Backend& backend(Device device) {
  if (is_observed()) return profiled_backend();
  return device.is_cpu() ? cpu_backend() : cuda_backend();
}

}  // namespace sheaf::detail
