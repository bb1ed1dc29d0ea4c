#pragma once

#include <initializer_list>
#include <iterator>
#include <vector>

#include "sheaf/tensor.h"

namespace sheaf {

namespace detail {
Tensor copy_from_host(const void* values, DType dtype, const Shape& shape, const TensorOptions& options);
[[noreturn]] void refuse_ragged(std::size_t row, std::size_t length, std::size_t expected);
}  // namespace detail

/// A vector that holds a copy of `values`. The type follows the container's unless `options` gives one.
template <class Container, Element T = typename Container::value_type>
Tensor tensor(const Container& values, const TensorOptions& options = {}) {
  if constexpr (requires { std::data(values); }) {
    return detail::copy_from_host(std::data(values), dtype_of<T>, {std::size(values)}, options);
  } else {
    using Stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;  // vector<bool> has no data()
    const std::vector<Stored> packed(std::begin(values), std::end(values));
    return detail::copy_from_host(packed.data(), dtype_of<T>, {packed.size()}, options);
  }
}

/// `tensor({1.f, 2.f})` is f32, `tensor({1., 2.})` is f64 and `tensor({1, 2})` is i32.
template <Element T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {}) {
  return detail::copy_from_host(values.begin(), dtype_of<T>, {values.size()}, options);
}

/// A matrix, row by row.
template <Element T>
Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, const TensorOptions& options = {}) {
  const std::size_t width = rows.size() == 0 ? 0 : rows.begin()->size();
  std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> packed;
  std::size_t count = 0;
  for (const auto& row : rows) {
    if (row.size() != width) detail::refuse_ragged(count, row.size(), width);
    for (const T value : row) packed.push_back(value);
    ++count;
  }
  return detail::copy_from_host(packed.data(), dtype_of<T>, {count, width}, options);
}

/// A tensor with no axes, of `value`'s type unless `options` gives one.
template <Element T>
Tensor scalar(T value, const TensorOptions& options = {}) {
  return detail::copy_from_host(&value, dtype_of<T>, {}, options);
}

/// Uninitialised elements.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// By default bool, i64 or f32, following `value`.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// These take `x`'s shape, and its type and device unless `options` gives others.
Tensor empty_like(const Tensor& x, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options = {});

/// From `start` up to but not including `end`. By default i64 if all arguments are integers, else f32.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});
/// `steps` evenly spaced values from `start` to `end`, both included.
Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options = {});
/// The n by n identity.
Tensor eye(std::int64_t n, const TensorOptions& options = {});

}  // namespace sheaf
