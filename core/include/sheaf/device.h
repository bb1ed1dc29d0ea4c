#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace sheaf {

/// Where a tensor lives: `cuda:N`, or one of any number of logical `cpu:N`, which all use host memory.
class Device {
 public:
  /// `cpu:0`.
  constexpr Device() = default;
  /// Parses "cpu", "cpu:1", "cuda" or "cuda:1".
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}
  /// Keeps `Device(0)` from reading a null string; write `Device::cuda(0)`.
  Device(std::nullptr_t) = delete;
  Device(int) = delete;

  static Device cpu(int index = 0);
  static Device cuda(int index = 0);

  constexpr bool is_cpu() const { return !is_cuda_; }
  constexpr bool is_cuda() const { return is_cuda_; }
  constexpr int index() const { return index_; }

  constexpr bool operator==(const Device&) const = default;

 private:
  Device(bool is_cuda, int index);

  std::int16_t index_ = 0;
  bool is_cuda_ = false;
};

std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace sheaf
