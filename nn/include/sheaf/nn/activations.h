#pragma once

// The ops of the same names, as modules.

#include "sheaf/nn/module.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

struct Identity : Module {
  Tensor operator()(const Tensor& x) const { return x; }
};

struct ReLU : Module {
  Tensor operator()(const Tensor& x) const { return relu(x); }
};

struct LeakyReLU : Module {
  explicit LeakyReLU(double slope = 0.01) : negative_slope(slope) {}
  Tensor operator()(const Tensor& x) const { return leaky_relu(x, negative_slope); }

  double negative_slope;
};

struct ELU : Module {
  explicit ELU(double saturation = 1) : alpha(saturation) {}
  Tensor operator()(const Tensor& x) const { return elu(x, alpha); }

  double alpha;
};

struct SiLU : Module {
  Tensor operator()(const Tensor& x) const { return silu(x); }
};

struct GELU : Module {
  Tensor operator()(const Tensor& x) const { return gelu(x); }
};

struct Mish : Module {
  Tensor operator()(const Tensor& x) const { return mish(x); }
};

struct Softsign : Module {
  Tensor operator()(const Tensor& x) const { return softsign(x); }
};

struct Softmax : Module {
  explicit Softmax(int axis) : dim(axis) {}
  Tensor operator()(const Tensor& x) const { return softmax(x, dim); }

  int dim;
};

struct LogSoftmax : Module {
  explicit LogSoftmax(int axis) : dim(axis) {}
  Tensor operator()(const Tensor& x) const { return log_softmax(x, dim); }

  int dim;
};

struct Tanh : Module {
  Tensor operator()(const Tensor& x) const { return tanh(x); }
};

struct Sigmoid : Module {
  Tensor operator()(const Tensor& x) const { return sigmoid(x); }
};

struct Softplus : Module {
  Tensor operator()(const Tensor& x) const { return softplus(x); }
};

}  // namespace sheaf::nn
