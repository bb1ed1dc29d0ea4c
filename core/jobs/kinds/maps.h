#pragma once

// Jobs that run a functor over elements or over rows.

#include <array>
#include <span>

#include "core/jobs/loop.h"
#include "core/kernels/convert.h"
#include "core/kernels/map_op.h"

namespace sheaf::detail {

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

}  // namespace sheaf::detail
