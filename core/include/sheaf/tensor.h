#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sheaf/device.h"
#include "sheaf/dtype.h"
#include "sheaf/error.h"
#include "sheaf/scalar.h"
#include "sheaf/shape.h"

namespace sheaf {

class Index;
class Tensor;
class Value;

namespace detail {
struct TensorImpl;
struct TensorAccess;
void retain(TensorImpl* impl) noexcept;
void release(TensorImpl* impl) noexcept;
}  // namespace detail

/// What a factory makes. Unless it says otherwise, the defaults are f32 and `cpu:0`.
struct TensorOptions {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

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

struct CopyOptions {
  /// A copy between a GPU and contiguous pinned memory is then only queued: leave that memory alone until you have
  /// waited for the device. Any other copy is an ordinary one.
  bool non_blocking = false;
};

struct BackwardOptions {
  /// Keeps the saved tensors, so that the graph can be walked again.
  bool retain_graph = false;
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

/// A handle to a strided array and its gradient history. Copies refer to the same tensor, and views to the same
/// memory. `const` applies to the handle, so the in-place methods are `const` too.
///
/// Methods without a comment are the free functions of the same name in <sheaf/ops.h>.
class Tensor {
 public:
  /// An undefined tensor, such as an absent gradient. Only `defined` and assignment work on it.
  constexpr Tensor() noexcept : impl_(nullptr) {}
  Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
    if (impl_ != nullptr) detail::retain(impl_);
  }
  Tensor(Tensor&& other) noexcept : impl_(std::exchange(other.impl_, nullptr)) {}
  /// Rebinds the handle. `x[i] = y` would rebind a temporary, so it does not compile: use `copy_` or `index_put_`.
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(impl_, other.impl_);
    return *this;
  }
  ~Tensor() {
    if (impl_ != nullptr) detail::release(impl_);
  }

  // Description

  bool defined() const { return impl_ != nullptr; }
  /// True when both handles refer to one tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  Shape shape() const;
  /// In elements.
  Shape strides() const;
  /// The number of axes.
  int dim() const;
  /// The size of one axis; negative ones count from the end.
  std::int64_t size(int dim) const;
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  /// The type and device, for making a tensor that goes with this one.
  TensorOptions options() const { return {dtype(), device()}; }
  bool is_contiguous() const;

  // Elements

  /// The only element, converted to `T`. Waits for the device.
  template <Element T>
  T item() const {
    T value{};
    read_item(dtype_of<T>, &value);
    return value;
  }
  /// All elements in row-major order, converted to `T`. Waits for the device.
  template <Element T>
  std::vector<T> to_vector() const {
    if constexpr (std::same_as<T, bool>) {
      const auto bytes = to(DType::boolean).template to_vector<std::uint8_t>();
      return std::vector<bool>(bytes.begin(), bytes.end());
    } else {
      std::vector<T> values(static_cast<std::size_t>(numel()));
      read(dtype_of<T>, values.data());
      return values;
    }
  }
  /// The first element, in the device's memory; the others follow `strides`. `T` must be the tensor's type.
  template <Element T>
  const T* data() const {
    return static_cast<const T*>(address(dtype_of<T>, false));
  }
  /// As `data`, and marks the tensor as changed. Call it again for each round of writes.
  template <Element T>
  T* mutable_data() const {
    return static_cast<T*>(address(dtype_of<T>, true));
  }

  // Gradients

  bool requires_grad() const;
  /// Starts or stops collecting gradients in a floating-point leaf.
  Tensor requires_grad_(bool requires_grad = true) const;
  /// True unless a recorded op produced this tensor.
  bool is_leaf() const;
  /// A leaf's accumulated gradient; undefined while there is none.
  Tensor grad() const;
  /// Replaces a leaf's gradient with a copy of `grad`. An undefined one marks it absent.
  void set_grad(const Tensor& grad) const;
  /// Adds this tensor's gradient to every leaf that it depends on. Only a single element can omit `gradient`.
  void backward(const Tensor& gradient = {}, BackwardOptions options = {}) const;
  Tensor detach() const;

  // Copies and conversions

  Tensor clone() const;
  Tensor contiguous() const;
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;
  Tensor to(Device device, DType dtype) const;
  Tensor to(Device device, CopyOptions options) const;
  Tensor cpu() const;
  Tensor pin_memory() const;
  bool is_pinned() const;

  // Views and indexing

  Tensor view(const Shape& shape) const;
  Tensor reshape(const Shape& shape) const;
  Tensor flatten(int start_dim = 0, int end_dim = -1) const;
  Tensor squeeze() const;
  Tensor squeeze(int dim) const;
  Tensor unsqueeze(int dim) const;
  Tensor permute(const Shape& dims) const;
  Tensor transpose(int dim0, int dim1) const;
  Tensor t() const;
  Tensor expand(const Shape& shape) const;
  Tensor repeat(const Shape& repeats) const;
  Tensor narrow(int dim, std::int64_t start, std::int64_t length) const;
  Tensor select(int dim, std::int64_t index) const;
  std::vector<Tensor> split(std::int64_t split_size, int dim = 0) const;
  std::vector<Tensor> chunk(std::int64_t chunks, int dim = 0) const;
  std::vector<Tensor> unbind(int dim = 0) const;
  Tensor gather(int dim, const Tensor& index) const;
  Tensor index_select(int dim, const Tensor& index) const;
  /// `x[2]`, `x[Slice(0, 5)]`, `x[rows]`: see `index`.
  Tensor operator[](const Index& index) const;
  /// `x[{ellipsis, 0}]` is Python's `x[..., 0]`.
  Tensor operator[](std::initializer_list<Index> indices) const;

  // Arithmetic

  Tensor abs() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor sqrt() const;
  Tensor square() const;
  Tensor tanh() const;
  Tensor sigmoid() const;
  Tensor relu() const;
  Tensor pow(const Operand& exponent) const;
  Tensor clamp(const Operand& min, const Operand& max) const;
  Tensor clamp_min(const Operand& min) const;
  Tensor clamp_max(const Operand& max) const;
  Tensor masked_fill(const Tensor& mask, Scalar value) const;
  Tensor matmul(const Tensor& other) const;

  // Reductions

  Tensor sum(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor mean(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor amax(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor amin(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor max() const;
  Tensor min() const;
  Tensor argmax(std::optional<int> dim = {}, ReduceOptions options = {}) const;
  Tensor argmin(std::optional<int> dim = {}, ReduceOptions options = {}) const;
  Tensor all(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor any(const Dims& dims = {}, ReduceOptions options = {}) const;
  Tensor var(const Dims& dims = {}, VarianceOptions options = {}) const;
  /// `stddev`.
  Tensor std(const Dims& dims = {}, VarianceOptions options = {}) const;
  Tensor norm(const NormOptions& options = {}) const;
  Tensor logsumexp(const Dims& dims, ReduceOptions options = {}) const;
  Tensor softmax(int dim) const;
  Tensor log_softmax(int dim) const;
  Tensor cumsum(int dim) const;

  // In place. Each returns this tensor. Arguments broadcast to its shape and may overlap it.

  /// Converts the type and crosses devices as needed.
  Tensor copy_(const Tensor& source) const;
  Tensor copy_(const Tensor& source, CopyOptions options) const;
  Tensor fill_(Scalar value) const;
  Tensor zero_() const;
  Tensor add_(const Operand& other) const;
  Tensor sub_(const Operand& other) const;
  Tensor mul_(const Operand& other) const;
  Tensor div_(const Operand& other) const;
  Tensor pow_(const Operand& exponent) const;
  Tensor neg_() const;
  Tensor abs_() const;
  Tensor exp_() const;
  Tensor log_() const;
  Tensor sqrt_() const;
  Tensor tanh_() const;
  Tensor sigmoid_() const;
  Tensor relu_() const;
  Tensor clamp_(const Operand& min, const Operand& max) const;
  Tensor clamp_min_(const Operand& min) const;
  Tensor clamp_max_(const Operand& max) const;
  Tensor masked_fill_(const Tensor& mask, Scalar value) const;
  Tensor scatter_(int dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add_(int dim, const Tensor& index, const Tensor& source) const;
  Tensor lerp_(const Operand& end, const Operand& weight) const;
  /// Python's `x[indices] = values`. With `accumulate` it adds, and repeated positions add up.
  Tensor index_put_(const std::vector<Index>& indices, const Operand& values, bool accumulate = false) const;

 private:
  friend struct detail::TensorAccess;

  void read(DType dtype, void* out) const;
  void read_item(DType dtype, void* out) const;
  void* address(DType dtype, bool for_writing) const;

  detail::TensorImpl* impl_;
};

/// The elements, laid out as NumPy would. Past 1,000 elements only the edges are shown.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// Python's `start:stop:step`. `Slice()` is everything, `none` is an open end, and the step is positive.
struct Slice {
  struct Bound : std::optional<std::int64_t> {
    constexpr Bound(NoneType /*open*/) {}
    template <detail::Integer T>
    constexpr Bound(T position) : std::optional<std::int64_t>(static_cast<std::int64_t>(position)) {}
  };

  constexpr Slice() = default;
  constexpr Slice(Bound from, Bound until, std::int64_t every = 1) : start(from), stop(until), step(every) {}

  Bound start = none;
  Bound stop = none;
  std::int64_t step = 1;
};

/// The type of `ellipsis`.
struct EllipsisType {};
/// Python's `...`: all the axes that the other indices leave.
inline constexpr EllipsisType ellipsis{};

/// One item between the brackets: a position, a Slice, `ellipsis`, `none` for a new axis, or a tensor of positions
/// or of bools.
class Index {
 public:
  enum class Kind : std::uint8_t { position, slice, ellipsis, new_axis, tensor };

  template <detail::Integer T>
  Index(T position) : kind_(Kind::position), slice_(position, none) {}
  Index(const Slice& slice) : kind_(Kind::slice), slice_(slice) {}
  Index(EllipsisType /*ellipsis*/) : kind_(Kind::ellipsis) {}
  Index(NoneType /*none*/) : kind_(Kind::new_axis) {}
  Index(Tensor tensor) : kind_(Kind::tensor), tensor_(std::move(tensor)) {}

  Kind kind() const { return kind_; }
  std::int64_t position() const { return slice_.start.value_or(0); }
  const Slice& slice() const { return slice_; }
  const Tensor& tensor() const { return tensor_; }

 private:
  Kind kind_;
  Slice slice_;
  Tensor tensor_;
};

}  // namespace sheaf
