#pragma once

// The one front end of all element-wise ops: promotion, broadcasting, devices and gradients.

#include <initializer_list>
#include <span>

#include "core/kernels/elementwise-inl.h"
#include "core/kernels/fused-inl.h"
#include "core/tensor/impl.h"

namespace sheaf::detail {

Tensor map(MapOp op, std::initializer_list<Operand> inputs);
/// The same, whatever an Autocast says.
Tensor map_span(MapOp op, std::span<const Operand> inputs);

/// `a * b`, but 0 wherever either is, even if the other is infinite.
inline Tensor weigh(const Operand& a, const Operand& b) { return map(MapOp::weigh, {a, b}); }

/// `a / b`, but 0 wherever `a` is.
inline Tensor share_of(const Operand& a, const Operand& b) { return map(MapOp::numerator_grad, {a, b}); }

inline Operand or_else(const Tensor& x, double number) { return x.defined() ? Operand(x) : Operand(number); }

/// A half in f32, and any other tensor as it is.
Tensor widened(const Tensor& x);

/// Writes the result over the first input, which is a tensor, and returns that. `name` is for errors.
const Tensor& map_in_place(const char* name, MapOp op, std::initializer_list<Operand> inputs);
/// Throws what that would, and does nothing else.
void check_in_place(const char* name, MapOp op, std::initializer_list<Operand> inputs);

/// The type that these operands promote to. Within bool, integer or real, a tensor with axes outranks one without,
/// and that outranks a number.
DType result_type(std::span<const Operand> operands);

// These check nothing and record nothing.

/// `out` has the shape that the inputs broadcast to, and overlaps none.
void map_into(const Tensor& out, MapOp op, std::span<const Operand> inputs);

/// Runs a functor of fused-inl.h. The outputs have one shape, to which the inputs broadcast, and one device, as do the
/// inputs with axes. An undefined input, such as an absent gradient, reads as 0. It computes in the wider of the
/// first output's type and `at_least`.
void run_fused(FusedOp op, std::initializer_list<Tensor> outputs, std::initializer_list<Operand> inputs,
               DType at_least = DType::f32);

/// Converts, broadcasts and crosses devices as needed. The two must not overlap.
void copy_elements(const TensorImpl& to, const TensorImpl& from);
void fill_elements(const TensorImpl& to, Scalar value);

}  // namespace sheaf::detail
