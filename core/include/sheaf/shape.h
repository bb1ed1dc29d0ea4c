#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>

#include "sheaf/scalar.h"

namespace sheaf {

/// The most axes that a tensor can have.
inline constexpr int max_rank = 8;

namespace detail {
/// Takes any integer type, so that `{v.size(), 3}` does not narrow.
struct AnyInteger {
  template <Integer T>
  constexpr AnyInteger(T integer) : value(static_cast<std::int64_t>(integer)) {}
  std::int64_t value;
};
[[noreturn]] void refuse_rank();

/// A `value_type` is not enough, since std::atomic has one too.
template <class T>
concept Integers = Integer<typename T::value_type> &&(
    requires(const T& x) { x.begin(); } || requires(const T& x) { begin(x); });
}  // namespace detail

/// Up to `max_rank` integers, one per axis, held inline: sizes, strides or a permutation.
class Shape {
 public:
  constexpr Shape() = default;
  Shape(std::initializer_list<detail::AnyInteger> sizes) {
    for (const auto size : sizes) push_back(size.value);
  }
  /// From any container of integers.
  template <class Container>
  requires detail::Integers<Container> Shape(const Container& sizes) {
    for (const auto size : sizes) push_back(static_cast<std::int64_t>(size));
  }

  /// The number of axes.
  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  /// The product of the sizes.
  std::int64_t numel() const;

  /// Unchecked, like a vector's; `Tensor::size` checks its axis and counts negative ones from the end.
  constexpr std::int64_t operator[](int axis) const { return values_[axis]; }
  constexpr std::int64_t& operator[](int axis) { return values_[axis]; }
  constexpr std::int64_t back() const { return values_[size_ - 1]; }
  constexpr const std::int64_t* begin() const { return values_; }
  constexpr const std::int64_t* end() const { return values_ + size_; }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) detail::refuse_rank();
    values_[size_++] = value;
  }

  constexpr bool operator==(const Shape& other) const {
    if (size_ != other.size_) return false;
    for (int axis = 0; axis < size_; ++axis) {
      if (values_[axis] != other.values_[axis]) return false;
    }
    return true;
  }

 private:
  std::int64_t values_[max_rank] = {};
  int size_ = 0;
};

/// As in "[4, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// The axes to reduce: one, several or, by default, all. Negative ones count from the end.
class Dims {
 public:
  Dims() = default;
  template <detail::Integer T>
  Dims(T dim) : dims_{dim} {}
  Dims(std::initializer_list<detail::AnyInteger> dims) : dims_(dims) {}
  Dims(const Shape& dims) : dims_(dims) {}

  /// Empty when all axes are meant.
  const Shape& list() const { return dims_; }

 private:
  Shape dims_;
};

}  // namespace sheaf
