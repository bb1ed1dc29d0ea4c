#pragma once

#include <memory>
#include <type_traits>

#include "sheaf/tensor.h"

namespace sheaf {

namespace detail {
void check_accessor(const Tensor& x, int rank);
/// While the result lives, `x` may change at any time.
std::shared_ptr<void> expose(const Tensor& x);
}  // namespace detail

/// Fast, unchecked access to the elements of a CPU tensor with any strides:
///
///     const Accessor<const float, 2> action(td["action"]);
///     motor[i] = action(i, 0);
///
/// The type and the rank are checked once. Unless `T` is const, autograd and DataParallel assume, while it lives, that
/// the tensor changes all the time, and so work on copies.
template <class T, int Rank>
requires Element<std::remove_const_t<T>>
class Accessor {
 public:
  explicit Accessor(const Tensor& x) : tensor_(x.detach()), strides_(x.strides()) {
    detail::check_accessor(x, Rank);
    if constexpr (std::is_const_v<T>) {
      data_ = x.data<std::remove_const_t<T>>();
    } else {
      data_ = x.mutable_data<T>();
      exposure_ = detail::expose(x);
    }
  }

  template <detail::Integer... Positions>
  requires(sizeof...(Positions) == Rank) T& operator()(Positions... positions) const {
    std::int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += static_cast<std::int64_t>(positions) * strides_[axis++]), ...);
    return data_[offset];
  }

 private:
  /// Keeps the memory alive.
  Tensor tensor_;
  std::shared_ptr<void> exposure_;
  Shape strides_;
  T* data_ = nullptr;
};

}  // namespace sheaf
