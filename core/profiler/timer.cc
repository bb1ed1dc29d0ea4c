#include <chrono>

#include "core/jobs/backend.h"
#include "sheaf/profiler.h"

namespace sheaf {

using namespace detail;

namespace {

class HostStamp final : public Stamp {
 public:
  double seconds_since(const Stamp& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const HostStamp&>(earlier).time_).count();
  }
  bool has_come() const override { return true; }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

}  // namespace

std::unique_ptr<Stamp> detail::stamp(Device device) {
  if (device.is_cuda()) return stamp_gpu(device);
  return std::make_unique<HostStamp>();
}

Timer::Timer(Device device) : device_(device), start_(stamp(device)) {}

double Timer::seconds() const { return stamp(device_)->seconds_since(*start_); }

NvtxRange::NvtxRange(const std::string& name) { push_range(name.c_str()); }

NvtxRange::~NvtxRange() { pop_range(); }

}  // namespace sheaf
