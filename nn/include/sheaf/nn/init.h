#pragma once

// PyTorch's initialisers. Each fills a tensor in place without recording, and returns it.

#include <optional>

#include "sheaf/random.h"

namespace sheaf::nn::init {

Tensor constant_(const Tensor& x, Scalar value);
inline Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
inline Tensor ones_(const Tensor& x) { return constant_(x, 1); }
Tensor uniform_(const Tensor& x, double low = 0, double high = 1, const std::optional<Generator>& generator = {});
Tensor normal_(const Tensor& x, double mean = 0, double std = 1, const std::optional<Generator>& generator = {});

// The rest take a weight [out, in, ...].

/// With a standard deviation of `gain * sqrt(2 / (in + out))`.
Tensor xavier_uniform_(const Tensor& x, double gain = 1, const std::optional<Generator>& generator = {});
Tensor xavier_normal_(const Tensor& x, double gain = 1, const std::optional<Generator>& generator = {});
/// With a standard deviation of `sqrt(2 / ((1 + negative_slope^2) in))`.
Tensor kaiming_uniform_(const Tensor& x, double negative_slope = 0, const std::optional<Generator>& generator = {});
Tensor kaiming_normal_(const Tensor& x, double negative_slope = 0, const std::optional<Generator>& generator = {});
/// Random orthogonal rows, or columns if there are fewer of those, of length `gain`.
Tensor orthogonal_(const Tensor& x, double gain = 1, const std::optional<Generator>& generator = {});

}  // namespace sheaf::nn::init
