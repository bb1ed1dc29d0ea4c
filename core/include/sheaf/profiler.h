#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "sheaf/device.h"

namespace sheaf {

namespace detail {
class Profile;
class Stamp;
}  // namespace detail

/// Times a device by its own clock, from the work queued before this to the work queued before `seconds`.
class Timer {
 public:
  explicit Timer(Device device);

  /// Waits for that work. It can be called again.
  double seconds() const;

 private:
  Device device_;
  std::shared_ptr<const detail::Stamp> start_;
};

/// Names a scope of this thread in Nsight's timeline. Does nothing unless such a tool is attached.
class [[nodiscard]] NvtxRange {
 public:
  explicit NvtxRange(const std::string& name);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

/// Accounts for the ops of all threads and devices while it lives. There is one at a time.
class [[nodiscard]] Profiler {
 public:
  struct Row {
    /// What the back end ran, such as "tanh_grad" or "matmul+bias". A composed op shows as its parts.
    std::string op;
    Device device;
    /// On a GPU, the kernels that it launched, such as "cuBLASLt".
    std::string kernels;
    std::int64_t calls = 0;
    /// Kernels, library calls and graphs that were queued on a GPU.
    std::int64_t launches = 0;
    /// Blocks taken from the memory cache, by the op or by its thread since the op before.
    std::int64_t allocations = 0;
    /// By the device's clock.
    double seconds = 0;
  };

  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// All ops so far, the slowest first. Waits for them.
  std::vector<Row> rows() const;

 private:
  std::shared_ptr<detail::Profile> profile_;
};

/// The rows as a table, with totals.
std::string to_string(const Profiler& profiler);
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace sheaf
