#include "sheaf/ops/linalg.h"

#include <optional>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/reduce.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// A tensor as one factor of a Gemm. If its strides do not suit BLAS, this holds a contiguous copy.
class Factor {
 public:
  /// Every axis but the last counts as rows.
  static Factor rows_of(const Tensor& x) { return {x, 0}; }
  /// The last two axes are the matrix, and the others the batch.
  static Factor batch_of(const Tensor& x) { return {x, impl(x).rank() - 2}; }

  /// Borrows this one's memory.
  Factor transposed() const {
    Factor result = *this;
    std::swap(result.rows, result.columns);
    result.matrix.transposed = !matrix.transposed;
    return result;
  }

  Matrix matrix{};
  std::int64_t batch = 1, rows = 1, columns = 1;

 private:
  Factor(const Tensor& x, int batch_axes) {
    if (const TensorImpl& usual = impl(x); usual.is_contiguous && usual.rank() == 2) {
      rows = usual.shape[0];
      columns = usual.shape[1];
      matrix = {usual.address(), false, columns, 1};
      return;
    }
    if (describe(impl(x), batch_axes)) return;
    copy_ = allocate(impl(x).shape, impl(x).dtype, impl(x).device);
    copy_elements(impl(copy_), impl(x));
    describe(impl(copy_), batch_axes);
  }

  /// Merges the axes from `first` up to `last` into one, and returns its stride if it has a single one.
  static std::optional<std::int64_t> merge(const TensorImpl& x, int first, int last, std::int64_t& size) {
    std::optional<std::int64_t> stride = 1;
    size = 1;
    for (int axis = last - 1; axis >= first; --axis) {
      if (x.shape[axis] == 1) continue;
      if (size == 1) stride = x.strides[axis];
      if (stride && x.strides[axis] != *stride * size) stride.reset();
      size *= x.shape[axis];
    }
    return stride;
  }

  bool describe(const TensorImpl& x, int batch_axes) {
    const auto batch_stride = merge(x, 0, batch_axes, batch), row_stride = merge(x, batch_axes, x.rank() - 1, rows),
               column_stride = merge(x, x.rank() - 1, x.rank(), columns);
    if (x.numel == 0) return true;
    if (!batch_stride || !row_stride || !column_stride || *batch_stride == 0) return false;
    if (*column_stride == 1 && (rows == 1 || *row_stride >= columns)) {
      matrix = {x.address(), false, rows == 1 ? columns : *row_stride, *batch_stride};
    } else if (*row_stride == 1 && (columns == 1 || *column_stride >= rows)) {
      matrix = {x.address(), true, columns == 1 ? rows : *column_stride, *batch_stride};
    } else {
      return false;
    }
    return true;
  }

  Tensor copy_;
};

/// `out = a @ b`, plus `bias` or, with `add`, what `out` held. `out` is contiguous.
void multiply(const Tensor& out, const Factor& a, const Factor& b, bool add, const Tensor& bias = {},
              Activation activation = Activation::none) {
  const TensorImpl& c = impl(out);
  if (c.numel == 0) return;
  const bool allows_tf32 = c.device.is_cuda() && c.dtype == DType::f32 && is_tf32_allowed();
  const Gemm job = {c.device, c.dtype,     a.batch,          a.rows, b.columns,  a.columns,  a.matrix,
                    b.matrix, c.address(), address_of(bias), add,    activation, allows_tf32};
  if (job.k > 0) return submit(job);
  if (!add) bias.defined() ? copy_elements(c, impl(bias)) : fill_elements(c, 0);
  if (activation != Activation::none) submit(job.activation_pass());
}

/// Takes the gradient of an activation's result back to its input, in place if nothing else can see it.
Tensor before_activation(const Tensor& grad, const Tensor& result, Activation activation) {
  if (activation == Activation::none) return grad;
  const MapOp op = activation == Activation::relu ? MapOp::relu_grad : MapOp::tanh_grad;
  return !is_grad_enabled() && is_exclusive(impl(grad)) ? map_in_place("linear", op, {grad, result})
                                                        : map(op, {grad, result});
}

void check_factors(const char* op, const TensorImpl& a, const TensorImpl& b) {
  require_same_device(op, a, b);
  require_floating_point(op, a.dtype);
  if (a.dtype != b.dtype) fail("{}: the operands are {} and {}; convert one with to()", op, a.dtype, b.dtype);
}

Saved saved_for(const Tensor& other_input, const Tensor& x) { return wants_grad(other_input) ? Saved(x) : Saved(); }

/// Both have the same batch axes.
Tensor batched_product(const Tensor& a, const Tensor& b) {
  if (is_tapped()) return tapped({basic::Product{}, {a, b}}, [&] { return batched_product(a, b); });
  Tensor result = allocate(with_size(a.shape(), a.dim() - 1, b.size(-1)), a.dtype(), a.device());
  multiply(result, Factor::batch_of(a), Factor::batch_of(b), false);
  if (!wants_grad(a, b)) return result;
  record("matmul", result, {a, b}, Differentiable{[a = saved_for(b, a), b = saved_for(a, b)](Backward& pass) {
           const Tensor &left = pass.unpack(a), &right = pass.unpack(b);
           if (pass.creates_graph()) {
             if (pass.needs(0)) pass.give(0, batched_product(pass.grad(), transpose(pass.as_input(1, right), -1, -2)));
             if (pass.needs(1)) pass.give(1, batched_product(transpose(pass.as_input(0, left), -1, -2), pass.grad()));
             return;
           }
           const Factor grad = Factor::batch_of(pass.grad());
           pass.produce(
               0, [&](const Tensor& out, bool add) { multiply(out, grad, Factor::batch_of(right).transposed(), add); });
           pass.produce(
               1, [&](const Tensor& out, bool add) { multiply(out, Factor::batch_of(left).transposed(), grad, add); });
         }});
  return result;
}

/// The gradients of `linear`, as recorded ops.
void give_with_history(Backward& pass, const Tensor& grad, const Tensor& x, const Tensor& weight) {
  const auto rows_of = [](const Tensor& all) { return all.dim() == 1 ? unsqueeze(all, 0) : flatten(all, 0, -2); };
  if (pass.needs(0)) pass.give(0, matmul(grad, pass.as_input(1, weight)));
  if (pass.needs(1)) pass.give(1, matmul(t(rows_of(grad)), rows_of(pass.as_input(0, x))));
  pass.give(2, grad);
}

}  // namespace

void detail::multiply_batches_into(const Tensor& out, const Tensor& a, const Tensor& b, bool add) {
  multiply(out, Factor::batch_of(a), Factor::batch_of(b), add);
}

void detail::multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, bool add, const Tensor& bias) {
  multiply(out, Factor::rows_of(a), Factor::rows_of(b), add, bias);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return activated_linear(x, weight, bias, Activation::none);
}

Tensor detail::activated_linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Activation activation) {
  if (is_autocasting())
    return call_lowered([&](const auto&... all) { return activated_linear(all..., activation); }, x, weight, bias);
  if (is_tapped())
    return tapped({basic::Linear{activation}, {x, weight, bias}},
                  [&] { return activated_linear(x, weight, bias, activation); });
  const TensorImpl &in = impl(x), &w = impl(weight);
  check_factors("linear", in, w);
  if (w.rank() != 2) fail("linear: the weight must be [out, in], got shape {}", w.shape);
  if (in.rank() == 0 || in.shape.back() != w.shape[1]) {
    fail("linear: the input has shape {} but the weight {} takes {} features", in.shape, w.shape, w.shape[1]);
  }
  Tensor packed_bias;
  if (bias.defined()) {
    const TensorImpl& b = impl(bias);
    check_factors("linear", in, b);
    if (b.rank() != 1 || b.shape[0] != w.shape[0])
      fail("linear: the bias must be [{}], got shape {}", w.shape[0], b.shape);
    if (!b.is_contiguous) packed_bias = clone(detach(bias));
  }

  Tensor result = allocate(with_size(in.shape, in.rank() - 1, w.shape[0]), in.dtype, in.device);
  multiply(result, Factor::rows_of(x), Factor::rows_of(weight).transposed(), false,
           packed_bias.defined() ? packed_bias : bias, activation);
  if (!wants_grad(x, weight, bias)) return result;
  record("linear", result, {x, weight, bias},
         Differentiable{[x = saved_for(weight, x), weight = saved_for(x, weight), activation,
                         y = activation != Activation::none ? Saved(result) : Saved()](Backward& pass) {
           const Tensor &input = pass.unpack(x), &matrix = pass.unpack(weight);
           const Tensor inner = before_activation(pass.grad(), pass.as_output(0, pass.unpack(y)), activation);
           if (pass.creates_graph()) return give_with_history(pass, inner, input, matrix);
           const Factor grad = Factor::rows_of(inner);
           pass.produce(0, [&](const Tensor& out, bool add) { multiply(out, grad, Factor::rows_of(matrix), add); });
           pass.produce(
               1, [&](const Tensor& out, bool add) { multiply(out, grad.transposed(), Factor::rows_of(input), add); });
           if (pass.needs(2)) give_column_sums(pass, 2, inner);
         }});
  return result;
}

Tensor mm(const Tensor& a, const Tensor& b) {
  if (a.dim() != 2 || b.dim() != 2) fail("mm: needs two matrices, got {} and {}; use matmul", a.shape(), b.shape());
  return matmul(a, b);
}

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.dim() != 1 || b.dim() != 1) fail("dot: needs two vectors, got {} and {}; use matmul", a.shape(), b.shape());
  if (!is_autocasting()) return matmul(a, b);
  const Autocast off(DType::f32);
  const DType widest = promote_types(a.dtype(), b.dtype());
  return matmul(to(a, widest), to(b, widest));
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  if (a.dim() != 3 || b.dim() != 3 || a.size(0) != b.size(0))
    fail("bmm: needs [batch, m, k] and [batch, k, n], got {} and {}", a.shape(), b.shape());
  return matmul(a, b);
}

Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductOptions options) {
  if (is_autocasting()) return call_lowered([&](const auto&... all) { return baddbmm(all..., options); }, input, a, b);
  Tensor product = bmm(a, b);
  check_factors("baddbmm", impl(product), impl(input));
  if (!broadcasts_to(input.shape(), product.shape()))
    fail("baddbmm: shape {} does not broadcast to the product's {}", input.shape(), product.shape());
  if (options.beta == 0 && options.alpha == 1 && !wants_grad(input)) return product;
  const Tensor addend = options.beta == 1 ? input : weigh(input, options.beta);
  const std::initializer_list<Operand> terms = {product, options.alpha, addend};
  return wants_grad(product, addend) ? map(MapOp::mul_add, terms) : map_in_place("baddbmm", MapOp::mul_add, terms);
}

Tensor cross(const Tensor& a, const Tensor& b, int dim) {
  require_same_device("cross", impl(a), impl(b));
  Shape shape = a.shape();
  if (!broadcast_into(shape, b.shape())) fail("cross: shapes {} and {} do not broadcast", a.shape(), b.shape());
  const int axis = wrap_dim("cross", dim, shape.size()) - shape.size();
  if (-axis > std::min(a.dim(), b.dim()) || a.size(axis) != 3 || b.size(axis) != 3)
    fail("cross: dim {} must have size 3, got shapes {} and {}", dim, a.shape(), b.shape());
  const DType dtype = promote_types(a.dtype(), b.dtype());
  if (!is_floating_point(dtype)) return roll(a, -1, axis) * roll(b, 1, axis) - roll(a, 1, axis) * roll(b, -1, axis);
  Tensor result = allocate(shape, dtype, a.device());
  const auto x = unbind(detach(a), axis), y = unbind(detach(b), axis), out = unbind(result, axis);
  run_fused(FusedOp::cross, {out[0], out[1], out[2]}, {x[0], x[1], x[2], y[0], y[1], y[2]});
  if (!wants_grad(a, b)) return result;
  record("cross", result, {a, b}, Differentiable{[axis, a = saved_for(b, a), b = saved_for(a, b)](Backward& pass) {
           if (pass.needs(0)) pass.give(0, cross(pass.as_input(1, pass.unpack(b)), pass.grad(), axis));
           if (pass.needs(1)) pass.give(1, cross(pass.grad(), pass.as_input(0, pass.unpack(a)), axis));
         }});
  return result;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (is_autocasting()) return call_lowered(matmul, a, b);
  const TensorImpl &left = impl(a), &right = impl(b);
  check_factors("matmul", left, right);
  if (left.rank() == 0 || right.rank() == 0)
    fail("matmul: shapes {} and {} include a scalar; use *", left.shape, right.shape);
  const std::int64_t depth = right.shape[std::max(right.rank() - 2, 0)];
  if (left.shape.back() != depth) {
    fail("matmul: shapes {} and {} do not chain, since {} is not {}", left.shape, right.shape, left.shape.back(),
         depth);
  }
  if (right.rank() == 1) return squeeze(linear(a, unsqueeze(b, 0)), -1);
  if (left.rank() == 2 && right.rank() == 2) return batched_product(a, b);
  // With one matrix on the right, the batch on the left is just more rows.
  if (right.rank() == 2) return linear(a, t(b));
  if (left.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);

  Shape batch = axes_between(left.shape, 0, left.rank() - 2);
  if (!broadcast_into(batch, axes_between(right.shape, 0, right.rank() - 2))) {
    fail("matmul: the batch axes of {} and {} do not broadcast", left.shape, right.shape);
  }
  return batched_product(expand(a, joined(batch, {a.size(-2), depth})), expand(b, joined(batch, {depth, b.size(-1)})));
}

}  // namespace sheaf
