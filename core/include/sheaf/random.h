#pragma once

#include <cstdint>
#include <optional>

#include "sheaf/tensor.h"

namespace sheaf {

/// A Philox stream on one device. One seed gives the same numbers with any thread count and, up to rounding, on any
/// device. Copies share their position.
class Generator {
 public:
  explicit Generator(std::uint64_t seed, Device device = {});

  Device device() const { return state_.device(); }
  /// Starts the stream again from `seed`.
  void manual_seed(std::uint64_t seed) const;
  /// The seed and position, as a small CPU tensor that can be saved.
  Tensor get_state() const;
  void set_state(const Tensor& state) const;

 private:
  friend struct detail::TensorAccess;
  Tensor state_;
};

/// Seeds the default generator of every device. Without it, the seed is 0.
void manual_seed(std::uint64_t seed);
/// The generator that samplers on `device` use when given none. Each replica of a DataParallel, and each rank's module
/// in a DistributedDataParallel, has its own: give its number to reach it from outside.
Generator default_generator(Device device = {}, std::optional<int> replica = {});
/// The seed and the position of all default generators, on every device and replica, as a CPU tensor for a checkpoint.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);

struct RandomOptions {
  std::optional<DType> dtype = {};
  /// Defaults to the generator's, if there is one.
  std::optional<Device> device = {};
  bool requires_grad = false;
  std::optional<Generator> generator = {};
};

/// Uniform on [0, 1).
Tensor rand(const Shape& shape, const RandomOptions& options = {});
Tensor rand_like(const Tensor& x, const RandomOptions& options = {});
/// Standard normal.
Tensor randn(const Shape& shape, const RandomOptions& options = {});
Tensor randn_like(const Tensor& x, const RandomOptions& options = {});
/// 1 with each of these chances and else 0, in their type.
Tensor bernoulli(const Tensor& chances, const RandomOptions& options = {});
/// Integers uniform on [low, high), i64 by default.
Tensor randint(std::int64_t high, const Shape& shape, const RandomOptions& options = {});
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options = {});
/// With the bound in a tensor of one integer, which a GPU reads for itself: a captured step then follows it. The result
/// is i64, and on `high`'s device by default. On a GPU, a bound under 1 throws at the next synchronisation.
Tensor randint(const Tensor& high, const Shape& shape, const RandomOptions& options = {});
/// 0 to n - 1 in random order, i64 by default.
Tensor randperm(std::int64_t n, const RandomOptions& options = {});

struct MultinomialOptions {
  bool replacement = false;
  std::optional<Generator> generator = {};
};

/// Draws positions along the last axis, each with a chance in proportion to its weight. Weights are finite and not
/// negative, and enough of them are positive; on a GPU, others throw at the next synchronisation.
Tensor multinomial(const Tensor& weights, std::int64_t num_samples, const MultinomialOptions& options = {});

}  // namespace sheaf
