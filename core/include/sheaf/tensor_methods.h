#pragma once

// The methods of a Tensor that are free functions too. A Value has them as well, so that one can follow the call of a
// module: `network(x).mean()`.

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sheaf/device.h"
#include "sheaf/dtype.h"
#include "sheaf/scalar.h"
#include "sheaf/shape.h"

// clang-format off
#define SHEAF_UNARY_METHODS(X)                                                                                        \
  X(abs) X(sign) X(neg) X(square) X(floor) X(ceil) X(trunc) X(round) X(reciprocal) X(sqrt) X(rsqrt) X(exp) X(expm1)   \
  X(log) X(log1p) X(log2) X(log10) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(atanh) X(erf) X(tanh) X(sigmoid)    \
  X(relu) X(isnan) X(isinf) X(isfinite) X(logical_not)
#define SHEAF_BINARY_METHODS(X)                                                                                       \
  X(add) X(sub) X(mul) X(div) X(floor_divide) X(remainder) X(pow) X(atan2) X(maximum) X(minimum) X(clamp_min)         \
  X(clamp_max) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(logical_and) X(logical_or) X(logical_xor)
/// These have a form in place, such as `abs_()` and `add_(other)`.
#define SHEAF_UNARY_WRITES(X)                                                                                         \
  X(neg) X(abs) X(sign) X(exp) X(log) X(sqrt) X(tanh) X(sigmoid) X(relu)
#define SHEAF_BINARY_WRITES(X)                                                                                        \
  X(add) X(sub) X(mul) X(div) X(pow) X(clamp_min) X(clamp_max)
// clang-format on

namespace sheaf {

class Tensor;
class Value;
struct ValuesAndIndices;

struct ReduceOptions {
  /// Keeps each reduced axis, with size 1.
  bool keepdim = false;
};

struct VarianceOptions {
  /// The divisor is the count minus this.
  double correction = 1;
  bool keepdim = false;
};

struct NormOptions {
  /// Positive, or infinity for the largest magnitude.
  double p = 2;
  Dims dim = {};
  bool keepdim = false;
};

struct SortOptions {
  bool descending = false;
};

struct TopKOptions {
  bool largest = true;
};

struct QuantileOptions {
  bool keepdim = false;
  /// Between two elements: "linear", "lower", "higher", "midpoint" or "nearest".
  std::string interpolation = "linear";
};

/// An argument that is a tensor or a number. It only refers to its tensor, so use it for parameters alone.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Scalar number) : number_(number) {}
  template <detail::Number T>
  Operand(T number) : number_(number) {}
  /// Throws unless `value` holds a tensor or a number.
  Operand(const Value& value);

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  Scalar number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

// A namespace of its own, since a base class lends its namespace to the look-up of every call with a Tensor.
namespace detail::methods {

template <class Self>
class Methods {
 public:
  // Copies and conversions

  Tensor detach() const;
  Tensor clone() const;
  Tensor contiguous() const;
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;
  Tensor to(Device device, DType dtype) const;
  Tensor cpu() const;
  Tensor cuda(int index = 0) const;
  Tensor type_as(const Tensor& other) const;

  // Views, and other rearrangements

  Tensor view(const Shape& shape) const;
  Tensor reshape(const Shape& shape) const;
  Tensor permute(const Shape& dims) const;
  Tensor expand(const Shape& shape) const;
  Tensor repeat(const Shape& repeats) const;
  Tensor view_as(const Tensor& other) const;
  Tensor reshape_as(const Tensor& other) const;
  Tensor expand_as(const Tensor& other) const;
  Tensor flatten(int start_dim = 0, int end_dim = -1) const;
  Tensor unflatten(int dim, const Shape& sizes) const;
  Tensor squeeze() const;
  Tensor squeeze(int dim) const;
  Tensor unsqueeze(int dim) const;
  Tensor transpose(int dim0, int dim1) const;
  Tensor t() const;
  Tensor mT() const;
  Tensor narrow(int dim, std::int64_t start, std::int64_t length) const;
  Tensor select(int dim, std::int64_t index) const;
  Tensor diagonal(std::int64_t offset = 0, int dim1 = 0, int dim2 = 1) const;
  std::vector<Tensor> split(std::int64_t split_size, int dim = 0) const;
  std::vector<Tensor> split(const std::vector<std::int64_t>& sizes, int dim = 0) const;
  std::vector<Tensor> chunk(std::int64_t chunks, int dim = 0) const;
  std::vector<Tensor> unbind(int dim = 0) const;
  Tensor repeat_interleave(std::int64_t repeats, int dim) const;
  Tensor roll(std::int64_t shift, int dim) const;
  Tensor flip(const Dims& dims) const;
  Tensor tril(std::int64_t diagonal = 0) const;
  Tensor triu(std::int64_t diagonal = 0) const;

  // Positions

  Tensor gather(int dim, const Tensor& index) const;
  Tensor index_select(int dim, const Tensor& index) const;
  Tensor scatter(int dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add(int dim, const Tensor& index, const Tensor& source) const;
  Tensor nonzero() const;
  Tensor argsort(int dim = -1, SortOptions options = {}) const;
  ValuesAndIndices sort(int dim = -1, SortOptions options = {}) const;
  ValuesAndIndices topk(std::int64_t k, int dim = -1, TopKOptions options = {}) const;

  // Arithmetic

  Tensor clamp(const Operand& min, const Operand& max) const;
  Tensor clip(const Operand& min, const Operand& max) const;
  Tensor lerp(const Operand& end, const Operand& weight) const;
  Tensor masked_fill(const Tensor& mask, Scalar value) const;
  Tensor nan_to_num(double nan = 0) const;
  Tensor logaddexp(const Tensor& other) const;
  Tensor max(const Tensor& other) const;
  Tensor min(const Tensor& other) const;
  Tensor matmul(const Tensor& other) const;
  Tensor mm(const Tensor& other) const;
  Tensor bmm(const Tensor& other) const;
  Tensor dot(const Tensor& other) const;
  Tensor cross(const Tensor& other, int dim = -1) const;

  // Reductions

  Tensor sum(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor mean(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor amax(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor amin(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor all(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor any(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor prod(std::optional<int> dim = {}, ReduceOptions options = {}) const;
  Tensor argmax(std::optional<int> dim = {}, ReduceOptions options = {}) const;
  Tensor argmin(std::optional<int> dim = {}, ReduceOptions options = {}) const;
  Tensor max() const;
  Tensor min() const;
  ValuesAndIndices max(int dim, ReduceOptions options = {}) const;
  ValuesAndIndices min(int dim, ReduceOptions options = {}) const;
  Tensor var(const Dims& dims = {}, VarianceOptions options = {}) const;
  Tensor std(const Dims& dims = {}, VarianceOptions options = {}) const;
  Tensor norm(const NormOptions& options = {}) const;
  Tensor logsumexp(const Dims& dims, ReduceOptions options = {}) const;
  Tensor quantile(const Operand& q, std::optional<int> dim = {}, const QuantileOptions& options = {}) const;
  Tensor softmax(int dim) const;
  Tensor log_softmax(int dim) const;
  Tensor cumsum(int dim) const;
  Tensor cumprod(int dim) const;
  bool equal(const Tensor& other) const;

  // In place. Each returns this tensor. Arguments broadcast to its shape and may overlap it.

  Tensor clamp_(const Operand& min, const Operand& max) const;
  Tensor lerp_(const Operand& end, const Operand& weight) const;
  Tensor masked_fill_(const Tensor& mask, Scalar value) const;

  // clang-format off
#define SHEAF_DECLARE(name) Tensor name() const;
  SHEAF_UNARY_METHODS(SHEAF_DECLARE)
#undef SHEAF_DECLARE
#define SHEAF_DECLARE(name) Tensor name(const Operand& other) const;
  SHEAF_BINARY_METHODS(SHEAF_DECLARE)
#undef SHEAF_DECLARE
#define SHEAF_DECLARE(name) Tensor name##_() const;
  SHEAF_UNARY_WRITES(SHEAF_DECLARE)
#undef SHEAF_DECLARE
#define SHEAF_DECLARE(name) Tensor name##_(const Operand& other) const;
  SHEAF_BINARY_WRITES(SHEAF_DECLARE)
#undef SHEAF_DECLARE

  // Sizes with no braces: `x.view(-1, 3)`.
#define SHEAF_DECLARE(name) \
  auto name(Integer auto first, Integer auto... rest) const { return name(Shape{first, rest...}); }
  SHEAF_DECLARE(view) SHEAF_DECLARE(reshape) SHEAF_DECLARE(permute) SHEAF_DECLARE(expand) SHEAF_DECLARE(repeat)
#undef SHEAF_DECLARE

  // `keepdim` by its place: `x.sum(1, true)`.
#define SHEAF_DECLARE(name, Axes) \
  auto name(Axes axes, std::same_as<bool> auto keepdim) const { return name(axes, ReduceOptions{keepdim}); }
  SHEAF_DECLARE(sum, const Dims&) SHEAF_DECLARE(mean, const Dims&) SHEAF_DECLARE(amax, const Dims&)
  SHEAF_DECLARE(amin, const Dims&) SHEAF_DECLARE(all, const Dims&) SHEAF_DECLARE(any, const Dims&)
  SHEAF_DECLARE(logsumexp, const Dims&) SHEAF_DECLARE(prod, int) SHEAF_DECLARE(argmax, int) SHEAF_DECLARE(argmin, int)
  SHEAF_DECLARE(max, int) SHEAF_DECLARE(min, int)
#undef SHEAF_DECLARE

  // These do not compile, and the compiler shows the line.
  void max(std::floating_point auto) const = delete;  // A real is no axis: write x.clamp_min(other).
  void min(std::floating_point auto) const = delete;  // A real is no axis: write x.clamp_max(other).
  void norm(Number auto, auto...) const = delete;  // Write x.norm({.p = 2, .dim = 1, .keepdim = true}).
  void tolist() const = delete;  // Write x.to_vector<float>().
  void numpy() const = delete;  // Write x.to_vector<float>(), or save(x, "x.npy").
  void uniform_(auto...) const = delete;  // Write nn::init::uniform_(x, low, high).
  void normal_(auto...) const = delete;  // Write nn::init::normal_(x, mean, std).
  void new_zeros(const Shape&) const = delete;  // Write zeros(shape, x.options()).
  void new_ones(const Shape&) const = delete;  // Write ones(shape, x.options()).
  void new_full(const Shape&, Scalar) const = delete;  // Write full(shape, value, x.options()).
  void add_(const Operand&, Scalar) const = delete;  // Write x.add_(alpha * other).
  void addcmul_(auto...) const = delete;  // Write x.add_(value * a * b).
  void addcdiv_(auto...) const = delete;  // Write x.add_(value * a / b).
  void squeeze_(auto...) const = delete;  // Write x = x.squeeze(dim).
  void unsqueeze_(int) const = delete;  // Write x = x.unsqueeze(dim).
  void movedim(int, int) const = delete;  // Write x.permute(axes).
  void masked_select(const Tensor&) const = delete;  // Write x[mask].
  void median(auto...) const = delete;  // Write x.quantile(0.5, dim, {.interpolation = "lower"}).
  void repeat_interleave(std::int64_t) const = delete;  // Write x.flatten().repeat_interleave(repeats, 0).
  void sort(int, std::same_as<bool> auto) const = delete;  // Write x.sort(dim, {.descending = true}).
  void topk(std::int64_t, int, std::same_as<bool> auto) const = delete;  // Write {.largest = false}.
  void var(const Dims&, std::same_as<bool> auto, auto...) const = delete;  // Write {.correction = 0, .keepdim = true}.
  void std(const Dims&, std::same_as<bool> auto, auto...) const = delete;  // Write {.correction = 0, .keepdim = true}.
  // clang-format on

 private:
  const Tensor& self() const;
};

}  // namespace detail::methods
}  // namespace sheaf
