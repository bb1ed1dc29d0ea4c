#include "sheaf/nn/init.h"

#include <cmath>

#include "core/ops/checks.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::nn::init {
namespace {

using detail::fail;

struct Fans {
  Fans(const char* op, const Tensor& x) {
    detail::require_floating_point(op, x.dtype());
    if (x.dim() < 2) fail("{}: needs a weight with at least 2 axes, got shape {}", op, x.shape());
    const auto numel = static_cast<double>(x.numel());
    in = x.numel() > 0 ? numel / static_cast<double>(x.size(0)) : 1;
    out = x.numel() > 0 ? numel / static_cast<double>(x.size(1)) : 1;
  }

  double xavier(double gain) const { return gain * std::sqrt(2 / (in + out)); }
  double kaiming(double slope) const { return std::sqrt(2 / ((1 + slope * slope) * in)); }

  double in, out;
};

Tensor uniform_with_deviation(const Tensor& x, double deviation, const std::optional<Generator>& generator) {
  return uniform_(x, -std::sqrt(3) * deviation, std::sqrt(3) * deviation, generator);
}

/// Half precision is drawn in f32, so that it rounds only once.
RandomOptions drawn_for(const char* op, const Tensor& x, const std::optional<Generator>& generator) {
  detail::require_floating_point(op, x.dtype());
  return {.dtype = promote_types(x.dtype(), DType::f32), .generator = generator};
}

}  // namespace

Tensor constant_(const Tensor& x, Scalar value) {
  const NoGrad no_grad;
  return x.fill_(value);
}

Tensor uniform_(const Tensor& x, double low, double high, const std::optional<Generator>& generator) {
  if (!(low <= high)) fail("uniform_: low must not be above high, got {} and {}", low, high);
  const NoGrad no_grad;
  return x.copy_(lerp(low, high, rand_like(x, drawn_for("uniform_", x, generator))));
}

Tensor normal_(const Tensor& x, double mean, double std, const std::optional<Generator>& generator) {
  if (!(std >= 0)) fail("normal_: std cannot be negative, got {}", std);
  const NoGrad no_grad;
  return x.copy_(randn_like(x, drawn_for("normal_", x, generator)) * std + mean);
}

Tensor xavier_uniform_(const Tensor& x, double gain, const std::optional<Generator>& generator) {
  return uniform_with_deviation(x, Fans("xavier_uniform_", x).xavier(gain), generator);
}

Tensor xavier_normal_(const Tensor& x, double gain, const std::optional<Generator>& generator) {
  return normal_(x, 0, Fans("xavier_normal_", x).xavier(gain), generator);
}

Tensor kaiming_uniform_(const Tensor& x, double negative_slope, const std::optional<Generator>& generator) {
  return uniform_with_deviation(x, Fans("kaiming_uniform_", x).kaiming(negative_slope), generator);
}

Tensor kaiming_normal_(const Tensor& x, double negative_slope, const std::optional<Generator>& generator) {
  return normal_(x, 0, Fans("kaiming_normal_", x).kaiming(negative_slope), generator);
}

// Gram-Schmidt on Gaussian vectors is the QR decomposition with a positive diagonal, so the result is uniform over the
// orthogonal matrices. Projecting twice restores what rounding loses.
Tensor orthogonal_(const Tensor& x, double gain, const std::optional<Generator>& generator) {
  const auto columns = static_cast<std::int64_t>(Fans("orthogonal_", x).in), rows = x.size(0);
  if (x.numel() == 0) return x;
  const NoGrad no_grad;
  const Tensor basis = randn({std::min(rows, columns), std::max(rows, columns)},
                             {.dtype = DType::f64, .device = x.device(), .generator = generator});
  for (std::int64_t i = 0; i < basis.size(0); ++i) {
    const Tensor vector = basis[i], earlier = basis[Slice(0, i)];
    for (int round = 0; round < 2; ++round) vector -= matmul(matmul(earlier, vector), earlier);
    vector /= norm(vector);
  }
  return x.copy_(reshape((rows <= columns ? basis : t(basis)) * gain, x.shape()));
}

}  // namespace sheaf::nn::init
