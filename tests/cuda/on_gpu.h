#pragma once

#include "tests/support/testing.h"

namespace sheaf::test {

/// Runs on a GPU, real or simulated, and skips where there is none.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu::is_available()) GTEST_SKIP() << "needs a GPU";
  }
  void TearDown() override {
    for (int i = 0; i < gpu::device_count(); ++i) synchronize(Device::cuda(i));
  }

  /// The last GPU, so that code which forgets to select its device fails where there are several.
  static Device device() { return Device::cuda(gpu::device_count() - 1); }
  static TensorOptions here(DType dtype = DType::f32) { return {dtype, device()}; }
  static std::size_t bytes_in_use(Device where = device()) {
    const MemoryStats stats = memory_stats(where);
    return stats.reserved_bytes - stats.cached_bytes;
  }
};

class OnSeveralGpus : public OnGpu {
 protected:
  void SetUp() override {
    if (gpu::device_count() < 2) GTEST_SKIP() << "needs two GPUs";
  }

  /// All of them, backwards, so that no rank is also its device's number by luck.
  static std::vector<Device> devices() {
    std::vector<Device> all;
    for (int i = gpu::device_count() - 1; i >= 0; --i) all.push_back(Device::cuda(i));
    return all;
  }
};

}  // namespace sheaf::test
