#include <sheaf/capture.h>
#include <sheaf/gpu.h>

#include <cstdlib>
#include <optional>
#include <thread>

#include "cuda/handles.h"
#include "cuda/staging.h"
#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using namespace detail::cu;

using Streams = OnGpu;
using Peers = OnSeveralGpus;

OwnedStream stream_on(Device device) {
  const DeviceGuard guard(device.index());
  return make_stream();
}

TEST_F(Streams, GuardsNestAndBelongToOneThread) {
  const gpu::Stream own = gpu::current_stream(device());
  const OwnedStream first = stream_on(device()), second = stream_on(device());
  {
    const gpu::StreamGuard outer(device(), first.get());
    {
      const gpu::StreamGuard inner(device(), second.get());
      EXPECT_EQ(gpu::current_stream(device()), second.get());
      std::thread([&] { EXPECT_EQ(gpu::current_stream(device()), own); }).join();
    }
    EXPECT_EQ(gpu::current_stream(device()), first.get());
  }
  EXPECT_EQ(gpu::current_stream(device()), own);
}

TEST_F(Streams, WorkKeepsItsOrderAcrossAGuard) {
  const OwnedStream stream = stream_on(device());
  for (const gpu::Stream chosen : {stream.get(), gpu::Stream()}) {
    const Tensor x = ones({2, 2}, here());
    Tensor y;
    {
      const gpu::StreamGuard guard(device(), chosen);
      y = matmul(x.mul_(3), x);
    }
    x.zero_();
    EXPECT_TRUE(has_values(y + 1, {19, 19, 19, 19}));
  }
}

TEST_F(Streams, TheProgramsOwnWorkJoinsTheCurrentStream) {
  const Tensor from = full({3}, 5, here()), to = zeros({3}, here());
  const DeviceGuard guard(device().index());
  check("test", cudaMemcpyAsync(to.mutable_data<float>(), from.data<float>(), 3 * sizeof(float),
                                cudaMemcpyDeviceToDevice, gpu::current_stream(device())));
  EXPECT_TRUE(has_values(to * 2, {10, 10, 10}));
}

TEST_F(Streams, RefuseWhatIsNoStreamOfAGpu) {
  EXPECT_REFUSED(gpu::current_stream(Device()), "current_stream", "cpu:0");
  EXPECT_REFUSED(gpu::StreamGuard(Device(), nullptr), "StreamGuard", "cpu:0");
  EXPECT_REFUSED(gpu::StreamGuard(device(), cudaStreamPerThread), "cudaStreamPerThread");
  EXPECT_REFUSED(zeros({1}, {.device = Device::cuda(99)}), "cuda:99", "device_count");
}

TEST_F(Streams, AnUploadIsDoneWithItsSourceOnReturn) {
  // Several laps of the staging ring, in small copies and in one large one.
  constexpr std::int64_t ring = Staging::pages * Staging::page_bytes / sizeof(float), piece = ring / 7;
  const Tensor source = empty({piece}), target = empty({20, piece}, here());
  for (int i = 0; i < 20; ++i) target[i].copy_(source.fill_(i));
  EXPECT_TRUE(equal(target.cpu(), arange(20.).view({20, 1}).expand({20, piece})));
  const Tensor large = arange(2 * ring + 3, {DType::i32});
  EXPECT_TRUE(equal(large.to(device()).cpu(), large));
}

TEST_F(Streams, ThreadsShareADevice) {
  std::vector<std::jthread> threads;
  for (int i = 1; i <= 4; ++i) {
    threads.emplace_back([i] {
      const OwnedStream stream = stream_on(device());
      const gpu::StreamGuard guard(device(), i % 2 == 0 ? stream.get() : gpu::current_stream(device()));
      for (int step = 0; step < 50; ++step) {
        const Tensor x = full({4, 4}, i + step, {DType::f32}).to(device());
        ASSERT_EQ(matmul(x, ones_like(x)).sum().item<float>(), 64 * (i + step));
      }
    });
  }
}

TEST_F(Peers, AGuardTakesOnlyItsOwnDevicesStream) {
  const OwnedStream stream = stream_on(Device::cuda(0));
  EXPECT_REFUSED(gpu::StreamGuard(Device::cuda(1), stream.get()), "StreamGuard", "cuda:1");
  const gpu::StreamGuard guard(Device::cuda(0), stream.get());
  EXPECT_NE(gpu::current_stream(Device::cuda(1)), stream.get());
}

TEST_F(Peers, TheCurrentDeviceIsLeftAlone) {
  const DeviceGuard guard(1);
  const Tensor x = ones({2, 2}, {.device = Device::cuda(0)});
  EXPECT_TRUE(has_values(matmul(x, x).to(device()).sum(), {8}));
  empty_cache(Device::cuda(0));
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 1);
}

// Each step runs on a new thread, which starts on device 0.
TEST_F(Peers, WorkOnOneGpuMakesNoContextOnAnother) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto work = [] {
    const auto on_new_thread = [](const auto& step) { std::thread(step).join(); };
    Tensor x, pinned;
    std::optional<CapturedStep> step;
    std::optional<gpu::Event> event;
    on_new_thread([&] { x = matmul(ones({2, 2}, here()), ones({2, 2}, here())); });
    on_new_thread([&] { pinned = ones({2, 2}).pin_memory(); });
    on_new_thread([&] { EXPECT_TRUE(pinned.is_pinned()); });
    on_new_thread([&] { event.emplace(device()).record(); });
    on_new_thread([&] {
      step.emplace(device(), [&](TensorDict&) { x.add_(1); });
      for (int i = 0; i < 4; ++i) (*step)();
    });
    on_new_thread([&] { event.reset(); });
    on_new_thread([&] { step.reset(); });
    on_new_thread([&] { x = pinned = {}; });
    on_new_thread([&] { empty_cache(device()); });
    return has_context(device().index()) && !has_context(0) && !HasFailure();
  };
  EXPECT_EXIT(std::_Exit(work() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST_F(Peers, ACopyTakesItsPlaceOnBothDevices) {
  for (const Device from : devices()) {
    for (const Device to : devices()) {
      const Tensor source = full({2}, 3, {DType::f32, from}), target = ones({2}, {DType::f32, to});
      const Tensor before = target * 2;
      target.copy_(source);
      source.zero_();
      const Tensor after = target * 2;
      synchronize(from);
      EXPECT_TRUE(has_values(cat({before, after}), {2, 2, 6, 6})) << from << " to " << to;
      EXPECT_TRUE(has_values(full({1}, 7, {DType::f32, from}).to(to), {7})) << from << " to " << to;
    }
  }
}

}  // namespace
}  // namespace sheaf::test
