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
#include "sheaf/tensor_methods.h"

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

struct CopyOptions {
  /// A copy between a GPU and contiguous pinned memory is then only queued: leave that memory alone until you have
  /// waited for the device. Any other copy is an ordinary one.
  bool non_blocking = false;
};

struct BackwardOptions {
  /// Keeps the saved tensors, so that the graph can be walked again.
  bool retain_graph = false;
  /// Gives each leaf's gradient a history, and retains the graph. That history holds the leaf until you clear the
  /// gradient, so prefer `grad`.
  bool create_graph = false;
};

/// A handle to a strided array and its gradient history. Copies refer to the same tensor, and views to the same
/// memory. `const` applies to the handle, so the in-place methods are `const` too.
///
/// Methods without a comment, and those in <sheaf/tensor_methods.h>, are the free functions of the same name in
/// <sheaf/ops.h>.
class Tensor : public detail::methods::Methods<Tensor> {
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
  /// `shape`, as PyTorch and LibTorch also spell it.
  Shape size() const { return shape(); }
  Shape sizes() const { return shape(); }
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
  void item() const = delete;  // Name the type: x.item<float>().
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

  // Pinned memory

  using Methods::to;
  Tensor to(Device device, CopyOptions options) const;
  Tensor pin_memory() const;
  bool is_pinned() const;

  // Indexing

  /// `x[2]`, `x[Slice(0, 5)]`, `x[rows]`: see `index`.
  Tensor operator[](const Index& index) const;
  /// `x[{ellipsis, 0}]` is Python's `x[..., 0]`.
  Tensor operator[](std::initializer_list<Index> indices) const;

  // In place. Each returns this tensor. Arguments broadcast to its shape and may overlap it.

  /// Converts the type and crosses devices as needed.
  Tensor copy_(const Tensor& source) const;
  Tensor copy_(const Tensor& source, CopyOptions options) const;
  Tensor fill_(Scalar value) const;
  Tensor zero_() const;
  Tensor scatter_(int dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add_(int dim, const Tensor& index, const Tensor& source) const;
  /// Python's `x[indices] = values`. With `accumulate` it adds, and repeated positions add up.
  Tensor index_put_(const std::vector<Index>& indices, const Operand& values, bool accumulate = false) const;

 private:
  friend struct detail::TensorAccess;

  void read(DType dtype, void* out) const;
  void read_item(DType dtype, void* out) const;
  void* address(DType dtype, bool for_writing) const;

  detail::TensorImpl* impl_;
};

/// `auto [values, indices] = sort(x);`.
struct ValuesAndIndices {
  Tensor values, indices;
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
