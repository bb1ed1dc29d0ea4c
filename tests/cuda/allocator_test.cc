#include <sheaf/gpu.h>
#include <sheaf/random.h>

#include <cstdlib>
#include <thread>

#include "cuda/queue.h"
#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using namespace detail::cu;

class Memory : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped()) return;
    empty_cache(device());
    const DeviceGuard guard(device().index());
    stream_ = make_stream();
  }

  static std::uint64_t allocations() { return memory_stats(device()).system_allocations; }

  OwnedStream stream_;
};

TEST_F(Memory, IsCachedReportedAndGivenBack) {
  const MemoryStats before = memory_stats(device());
  const float* address = zeros({1000}, here()).data<float>();
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 256, 0);
  EXPECT_EQ(memory_stats(device()).cached_bytes, 4096);
  {
    const Tensor similar = zeros({990}, here());
    EXPECT_EQ(similar.data<float>(), address);
    EXPECT_EQ(memory_stats(device()).cached_bytes, 0);
    EXPECT_EQ(memory_stats(device()).reserved_bytes, before.reserved_bytes + 4096);
  }
  EXPECT_EQ(allocations(), before.system_allocations + 1);
  empty_cache(device());
  EXPECT_EQ(memory_stats(device()).reserved_bytes, before.reserved_bytes);
}

// The setting is read once, so this takes a new process.
TEST(MemoryWithoutTheCache, IsExactAndServesOnce) {
  if (!gpu::is_available()) GTEST_SKIP() << "needs a GPU";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto check_all = [] {
    const Device device = Device::cuda(0);
    setenv("SHEAF_GPU_CACHE", "perhaps", 1);
    EXPECT_REFUSED(ones({1}, {.device = device}), "SHEAF_GPU_CACHE", "on or off", "perhaps");
    setenv("SHEAF_GPU_CACHE", "off", 1);
    for (std::uint64_t round = 1; round <= 3; ++round) {
      const Tensor x = ones({1001}, {DType::u8, device});
      const MemoryStats stats = memory_stats(device);
      EXPECT_EQ(stats.reserved_bytes, 1001);
      EXPECT_EQ(stats.system_allocations, round);
    }
    EXPECT_EQ(memory_stats(device).reserved_bytes, 0);
    return HasFailure() ? 1 : 0;
  };
  EXPECT_EXIT(std::_Exit(check_all()), testing::ExitedWithCode(0), "");
}

TEST_F(Memory, TheCacheIsBounded) {
  constexpr std::size_t largest = 16 << 20;
  // These sizes add up to about three times the allowance.
  for (std::size_t bytes = largest; bytes > largest / 16; bytes -= bytes / 12) {
    empty({bytes}, here(DType::u8));
    ASSERT_LE(memory_stats(device()).cached_bytes, Allocator::idle_allowance + largest);
  }
}

TEST_F(Memory, RunningOutIsAnErrorThatLeavesTheDeviceUsable) {
  const Tensor x = ones({2}, here());
  EXPECT_THROW(empty({std::int64_t{1} << 42}, here()), OutOfMemoryError);
  EXPECT_REFUSED(empty({std::int64_t{1} << 42}, here()), to_string(device()), "out of memory", "16777216.0 MiB");
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_TRUE(has_values(nonzero(x), {0, 1}));
}

TEST_F(Memory, ABlockInUseOnAnotherStreamIsNotHandedOut) {
  Tensor x = ones({100}, here());
  const float* address = x.data<float>();
  const gpu::StreamGuard guard(device(), stream_.get());
  const Tensor y = x * 2;
  x = {};
  std::thread([] { EXPECT_TRUE(has_values(full({100}, 9, here()).sum(), {900})); }).join();
  EXPECT_TRUE(has_values(y.sum(), {200}));
  // Now that the stream is done with it, the block comes round again.
  std::vector<Tensor> held;
  while (held.size() < 8 && (held.empty() || held.back().data<float>() != address)) held.push_back(empty_like(y));
  EXPECT_EQ(held.back().data<float>(), address);
}

TEST_F(Memory, AGuardBorrowsABlockOnlyAfterItsLastUse) {
  const gpu::StreamGuard guard(device(), stream_.get());
  Tensor total;
  std::thread([&] {
    const Tensor x = ones({1000}, here());
    synchronize(device());
    total = x.sum();
  }).join();
  const std::uint64_t before = allocations();
  const Tensor borrowed = zeros({1000}, here());
  EXPECT_EQ(allocations(), before);
  synchronize(device());
  std::thread([&] { EXPECT_TRUE(has_values(total, {1000})); }).join();
}

TEST_F(Memory, RepeatedGuardsStrandNothing) {
  const auto step = [&] {
    const gpu::StreamGuard guard(device(), stream_.get());
    return matmul(ones({8, 8}, here()), ones({8, 8}, here()));
  };
  const std::size_t used = bytes_in_use();
  step();
  const std::uint64_t before = allocations();
  for (int i = 0; i < 5; ++i) step();
  EXPECT_EQ(allocations(), before);
  EXPECT_EQ(bytes_in_use(), used);
}

TEST_F(Memory, EmptyingWaitsForEveryStream) {
  Tensor x = ones({100}, here());
  const gpu::StreamGuard guard(device(), stream_.get());
  const Tensor y = x * 2 + 1;
  x = {};
  empty_cache(device());
  EXPECT_EQ(memory_stats(device()).cached_bytes, 0);
  EXPECT_TRUE(has_values(y.sum(), {300}));
}

/// A graph of the ops that `step` queues.
class Graph {
 public:
  Graph(Device device, const std::function<void()>& step) : device_(device), pool_(device) {
    const DeviceGuard guard(device.index());
    const detail::StreamScope scope(pool_);
    cudaGraph_t graph = nullptr;
    check("test", cudaStreamBeginCapture(pool_.pool().stream, cudaStreamCaptureModeThreadLocal));
    step();
    check("test", cudaStreamEndCapture(pool_.pool().stream, &graph));
    check("test", cudaGraphInstantiate(&graph_, graph, 0ULL));
    cudaGraphDestroy(graph);
  }
  ~Graph() { cudaGraphExecDestroy(graph_); }

  void replay() const {
    const Queue queue(device_);
    check("test", cudaGraphLaunch(graph_, queue.stream));
  }

 private:
  Device device_;
  PrivatePool pool_;
  cudaGraphExec_t graph_ = nullptr;
};

TEST_F(Memory, APrivatePoolKeepsAGraphsAddresses) {
  const Tensor input = ones({2, 2}, here());
  matmul(input, input);  // cuBLAS starts up outside the capture.
  const std::size_t used = bytes_in_use();
  {
    Tensor output, offset = full({2, 2}, 10, here());
    const Graph graph(device(), [&] {
      output = matmul(input * 2, input) + offset;
      offset = {};
    });
    empty_cache(device());
    const Tensor bystander = full({2, 2}, 7, here());
    graph.replay();
    EXPECT_TRUE(has_values(output, {14, 14, 14, 14}));
    input.fill_(2);
    graph.replay();
    EXPECT_TRUE(has_values(output, {26, 26, 26, 26}));
    EXPECT_TRUE(has_values(bystander, {7, 7, 7, 7}));
  }
  EXPECT_EQ(bytes_in_use(), used);
}

TEST_F(Memory, AReplayDrawsNewNumbers) {
  const Generator on_cpu(3), on_gpu(3, device());
  Tensor drawn;
  const Graph graph(device(), [&] { drawn = rand({5}, {.generator = on_gpu}); });
  for (int i = 0; i < 3; ++i) {
    graph.replay();
    EXPECT_TRUE(equal(drawn.cpu(), rand({5}, {.generator = on_cpu})));
  }
}

TEST_F(Memory, ACaptureRefusesWhatNeedsTheHost) {
  const Tensor x = ones({2}, here());
  const Graph graph(device(), [&] {
    EXPECT_REFUSED(x.cpu(), "copy to the host", "capture");
    EXPECT_REFUSED(x.copy_(ones({2})), "copy to a GPU", "capture");
    EXPECT_REFUSED(nonzero(x), "nonzero", "capture");
    EXPECT_REFUSED(synchronize(device()), "synchronize", "capture");
    EXPECT_REFUSED(empty_cache(device()), "empty_cache", "capture");
  });
}

}  // namespace
}  // namespace sheaf::test
