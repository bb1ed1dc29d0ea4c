#pragma once

// Modules that only change a shape.

#include <utility>

#include "sheaf/nn/module.h"
#include "sheaf/ops/images.h"

namespace sheaf::nn {

/// Unlike `flatten`, it keeps the first axis by default.
struct Flatten : Module {
  explicit Flatten(int start = 1, int end = -1) : start_dim(start), end_dim(end) {}
  Tensor operator()(const Tensor& x) const { return x.flatten(start_dim, end_dim); }

  int start_dim, end_dim;
};

struct Unflatten : Module {
  Unflatten(int axis, const Shape& sizes) : dim(axis), unflattened_size(sizes) {}
  Tensor operator()(const Tensor& x) const { return x.unflatten(dim, unflattened_size); }

  int dim;
  Shape unflattened_size;
};

}  // namespace sheaf::nn

namespace sheaf::detail {

class Pad : public nn::Module {
 public:
  Tensor operator()(const Tensor& x) const { return pad(x, amounts_, options_); }

 protected:
  Pad(int axes, const WindowSizes& amounts, PaddingOptions options);

 private:
  std::vector<std::int64_t> amounts_;
  PaddingOptions options_;
};

}  // namespace sheaf::detail

namespace sheaf::nn {

// `pad` as modules. They take one amount for every side, or {left, right} and in two dimensions {..., top, bottom}.

struct ZeroPad1d : detail::Pad {
  explicit ZeroPad1d(const WindowSizes& padding) : Pad(1, padding, {}) {}
};

struct ZeroPad2d : detail::Pad {
  explicit ZeroPad2d(const WindowSizes& padding) : Pad(2, padding, {}) {}
};

struct ConstantPad1d : detail::Pad {
  ConstantPad1d(const WindowSizes& padding, Scalar value) : Pad(1, padding, {.value = value}) {}
};

struct ConstantPad2d : detail::Pad {
  ConstantPad2d(const WindowSizes& padding, Scalar value) : Pad(2, padding, {.value = value}) {}
};

struct ReflectionPad1d : detail::Pad {
  explicit ReflectionPad1d(const WindowSizes& padding) : Pad(1, padding, {.mode = "reflect"}) {}
};

struct ReflectionPad2d : detail::Pad {
  explicit ReflectionPad2d(const WindowSizes& padding) : Pad(2, padding, {.mode = "reflect"}) {}
};

struct ReplicationPad1d : detail::Pad {
  explicit ReplicationPad1d(const WindowSizes& padding) : Pad(1, padding, {.mode = "replicate"}) {}
};

struct ReplicationPad2d : detail::Pad {
  explicit ReplicationPad2d(const WindowSizes& padding) : Pad(2, padding, {.mode = "replicate"}) {}
};

}  // namespace sheaf::nn
