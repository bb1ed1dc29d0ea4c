#pragma once

// Jobs that draw random numbers.

#include <cstdint>

#include "core/jobs/range.h"

namespace sheaf::detail {

/// A generator's state. It lives on the device, so that a captured graph draws new numbers at each replay.
struct PhiloxState {
  std::uint64_t seed, stream;
  /// The next unused block.
  std::uint64_t offset;
  /// The back end's own; 0 between calls.
  std::uint64_t scratch;
};

enum class Distribution : std::uint8_t { uniform, normal, integer };

/// Fills contiguous memory as core/kernels/philox.h lays out, and moves the state past the blocks that it used.
struct Random {
  const char* name() const;
  void list(auto& range) const {
    range(Use::write, out, dtype, numel);
    range(Use::update, state, DType::i64, std::int64_t{sizeof(PhiloxState) / 8});
    range(Use::read, stored_count, DType::i64, 1);
  }

  Distribution distribution;
  /// Floating point for `uniform` and `normal`, i64 for `integer`.
  DType dtype;
  /// `integer` draws from [low, low + count).
  std::int64_t low = 0;
  std::uint64_t count = 0;
  /// If present, the count is there. One under 1 is treated as a bad position of an Indexed.
  Address stored_count = {};
  Device device = {};
  Address state = {}, out = {};
  std::int64_t numel = 0;
};

/// The functions of core/kernels/gamma.h, which are loops and so no functors.
enum class GammaOp : std::uint8_t { log_gamma, polygamma, log_sample, log_sample_slope };

/// Applies one to each element of contiguous f64 arrays.
struct Gamma {
  const char* name() const;

  void list(auto& range) const {
    range(Use::write, out, DType::f64, numel);
    range(Use::read, in, DType::f64, numel);
    range(Use::read, second, op == GammaOp::log_sample ? DType::i64 : DType::f64, numel);
  }

  GammaOp op;
  Device device;
  /// A sample also takes a random key for each element, and its slope takes the sample.
  Address out, in, second;
  std::int64_t numel;
  /// Of a polygamma.
  int order;
};

}  // namespace sheaf::detail
