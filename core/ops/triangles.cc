// Triangular matrices: taking them, making them, and solving with them.

#include <algorithm>
#include <array>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

Tensor turned(const Tensor& x) { return transpose(x, -1, -2); }

/// Writes `x` to `out`, with zeros beyond a diagonal.
void keep_triangle(const Tensor& out, const Tensor& x, std::int64_t diagonal, bool is_lower) {
  const std::int64_t rows = x.size(-2), columns = x.size(-1), shift = std::clamp(diagonal, -rows - 1, columns + 1);
  // The diagonal crosses only a small part of a long matrix. On a GPU, more launches would cost what that saves.
  if (const auto [width, length] = std::minmax(rows, columns); x.device().is_cpu() && length > 2 * width + 64) {
    const bool is_wide = columns > rows;
    const std::int64_t start = is_wide ? shift : -shift, first = std::clamp<std::int64_t>(start, 0, length),
                       end = std::clamp<std::int64_t>(start + width, 0, length);
    const auto part = [&](const Tensor& whole, const Slice& range) { return slice(whole, is_wide ? -1 : -2, range); };
    Slice kept = {0, first}, cleared = {end, length};
    if (is_lower != is_wide) std::swap(kept, cleared);
    copy_elements(impl(part(out, kept)), impl(part(detach(x), kept)));
    fill_elements(impl(part(out, cleared)), 0);
    return keep_triangle(part(out, {first, end}), part(detach(x), {first, end}), shift + (is_wide ? -first : first),
                         is_lower);
  }
  // Positions in the type that the kernel computes in, where that holds them exactly.
  const DType wide = compute_type(x.dtype());
  const bool fits = wide == DType::f64 || (wide == DType::f32 && rows + columns < 1 << 24);
  const TensorOptions here = {fits ? wide : DType::i64, x.device()};
  const Tensor column = arange(columns, here), limit = unsqueeze(arange(shift, rows + shift, here), 1);
  const Tensor &lesser = is_lower ? column : limit, &greater = is_lower ? limit : column;
  if (!fits) return map_into(out, MapOp::where, std::array<Operand, 3>{lesser <= greater, x, false});
  // Several matrices share one mask, which lets the kernel take each as a single row.
  if (x.numel() > 2 * rows * columns)
    return map_into(out, MapOp::keep_if_le, std::array<Operand, 3>{x, lesser - greater, 0});
  map_into(out, MapOp::keep_if_le, std::array<Operand, 3>{x, lesser, greater});
}

Tensor triangle_of(const char* op, const Tensor& x, std::int64_t diagonal, bool is_lower) {
  if (x.dim() < 2) fail("{}: needs a matrix or a batch of them, got shape {}", op, x.shape());
  Tensor result = empty_like(x);
  keep_triangle(result, x, diagonal, is_lower);
  if (!wants_grad(x)) return result;
  record(op, result, {x}, Differentiable{[=](Backward& pass) {
           if (pass.creates_graph()) return pass.give(0, triangle_of(op, pass.grad(), diagonal, is_lower));
           pass.overwrite(0, [&](const Tensor& out) { keep_triangle(out, pass.grad(), diagonal, is_lower); });
         }});
  return result;
}

void require_square(const char* op, const Tensor& x) {
  require_floating_point(op, x.dtype());
  if (x.dim() < 2 || x.size(-1) != x.size(-2))
    fail("{}: needs a square matrix or a batch of them, got shape {}", op, x.shape());
}

/// Both are f32 or f64, and `a`'s batch broadcasts to that of `b`.
Tensor solve(const Tensor& a, const Tensor& b, bool is_upper, bool has_unit_diagonal) {
  Tensor result = clone(detach(b));
  if (b.numel() > 0) {
    const std::int64_t size = a.size(-1);
    const Tensor triangles = reshape(expand(detach(a), with_size(b.shape(), b.dim() - 1, size)), {-1, size, size});
    const Shape strides = triangles.strides();
    submit(TriangularSolve{b.device(),
                           b.dtype(),
                           address_of(triangles),
                           address_of(result),
                           {strides[0], strides[1], strides[2]},
                           triangles.size(0),
                           size,
                           Divisor(b.size(-1)),
                           is_upper,
                           has_unit_diagonal});
  }
  if (!wants_grad(a, b)) return result;
  record("solve_triangular", result, {a, b},
         Differentiable{
             [is_upper, has_unit_diagonal, a = Saved(a), x = Saved(wants_grad(a) ? result : Tensor())](Backward& pass) {
               const Tensor slope =
                   solve(turned(pass.as_input(0, pass.unpack(a))), pass.grad(), !is_upper, has_unit_diagonal);
               if (pass.needs(0)) {
                 const Tensor all = matmul(-slope, turned(pass.as_output(0, pass.unpack(x))));
                 pass.give(0, is_upper ? triu(all, has_unit_diagonal ? 1 : 0) : tril(all, has_unit_diagonal ? -1 : 0));
               }
               pass.give(1, slope);
             }});
  return result;
}

}  // namespace

Tensor tril(const Tensor& x, std::int64_t diagonal) { return triangle_of("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return triangle_of("triu", x, diagonal, false); }

Tensor diag_embed(const Tensor& x) {
  if (x.dim() == 0) fail("diag_embed: needs at least one axis, got a scalar");
  Tensor result = zeros(joined(x.shape(), {x.size(-1)}), x.options());
  copy_elements(impl(diagonal(result, 0, -2, -1)), impl(x));
  if (wants_grad(x))
    record("diag_embed", result, {x},
           Differentiable{[](Backward& pass) { pass.give(0, diagonal(pass.grad(), 0, -2, -1)); }});
  return result;
}

Tensor cholesky(const Tensor& x, CholeskyOptions options) {
  require_square("cholesky", x);
  const Tensor matrices = widened(options.upper ? turned(x) : x), factors = clone(detach(matrices));
  if (x.numel() > 0) {
    const Tensor failures = empty({x.numel() / x.size(-1) / x.size(-1)}, {DType::i32, x.device()});
    submit(
        Cholesky{x.device(), factors.dtype(), address_of(factors), address_of(failures), failures.numel(), x.size(-1)});
    check_bounds(
        "cholesky", failures, 0, 0,
        "{0}: a matrix is not positive definite: its leading minor of order {1} is not; add a little to its diagonal");
  }
  if (wants_grad(matrices)) {
    // Murray, "Differentiation of the Cholesky decomposition", 2016.
    record("cholesky", factors, {matrices}, Differentiable{[factors = Saved(factors)](Backward& pass) {
             const Tensor upper = turned(pass.as_output(0, pass.unpack(factors))), product = matmul(upper, pass.grad());
             const Tensor symmetric = 0.5 * (tril(product) + turned(tril(product, -1)));
             pass.give(0, solve(upper, turned(solve(upper, symmetric, true, false)), true, false));
           }});
  }
  return to(options.upper ? contiguous(turned(factors)) : factors, raised(x.dtype()));
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, SolveTriangularOptions options) {
  constexpr const char* op = "solve_triangular";
  if (!options.upper) fail("{}: say which triangle to read, as in {{.upper = false}}", op);
  require_square(op, a);
  require_same_device(op, impl(a), impl(b));
  if (raised(a.dtype()) != raised(b.dtype()))
    fail("{}: the operands are {} and {}; convert one with to()", op, a.dtype(), b.dtype());
  Shape batch = batch_axes(a.shape());
  if (b.dim() < 2 || b.size(options.left ? -2 : -1) != a.size(-1) || !broadcast_into(batch, batch_axes(b.shape())))
    fail("{}: matrices of shape {} do not fit right-hand sides of shape {}; a vector needs unsqueeze()", op, a.shape(),
         b.shape());
  const Tensor triangles = widened(a), sides = expand(widened(b), joined(batch, {b.size(-2), b.size(-1)}));
  const Tensor result =
      options.left
          ? solve(triangles, sides, *options.upper, options.unitriangular)
          : contiguous(turned(solve(turned(triangles), turned(sides), !*options.upper, options.unitriangular)));
  return to(result, raised(a.dtype()));
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, CholeskyOptions options) {
  require_square("cholesky_solve", factor);
  const Tensor lower = options.upper ? turned(factor) : factor;
  return solve_triangular(turned(lower), solve_triangular(lower, b, {.upper = false}), {.upper = true});
}

}  // namespace sheaf
