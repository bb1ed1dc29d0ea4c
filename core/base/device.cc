#include "sheaf/device.h"

#include <charconv>
#include <limits>
#include <ostream>

#include "core/base/fail.h"

namespace sheaf {

Device::Device(bool is_cuda, int index) : index_(static_cast<std::int16_t>(index)), is_cuda_(is_cuda) {
  constexpr int most = std::numeric_limits<std::int16_t>::max();
  if (index < 0 || index > most) detail::fail("Device: an index is from 0 to {}, got {}", most, index);
}

Device::Device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::string_view kind = name.substr(0, colon);
  bool is_valid = kind == "cpu" || kind == "cuda";
  int index = 0;
  if (is_valid && colon != std::string_view::npos) {
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + colon + 1, last, index);
    is_valid = error == std::errc{} && end == last && index >= 0;
  }
  if (!is_valid) detail::fail(R"(Device: "{}" is not a device; write cpu, cpu:N, cuda or cuda:N)", name);
  *this = Device(kind == "cuda", index);
}

Device Device::cpu(int index) { return {false, index}; }

Device Device::cuda(int index) { return {true, index}; }

std::string to_string(Device device) { return (device.is_cuda() ? "cuda:" : "cpu:") + std::to_string(device.index()); }

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace sheaf
