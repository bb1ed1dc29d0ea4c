// Each test plants one fault, which must be caught, beside a corrected twin, which must pass.

#include "tests/simulator/simulator.h"

#include <cmath>
#include <cub/block/block_reduce.cuh>

#include "cuda/cublas_table.h"
#include "cuda/kernels/packed.cuh"
#include "tests/cuda/on_gpu.h"

#ifdef SHEAF_HAS_NCCL
#include "cuda/nccl_table.h"
#endif

namespace sheaf::test {
namespace {

using namespace detail::cu;
using simulator::Schedule;

#ifdef __SANITIZE_ADDRESS__
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

class Planted : public OnSeveralGpus {
 protected:
  Planted() : before_(simulator::set_schedule(Schedule::late)) { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  ~Planted() override { simulator::set_schedule(before_); }

  template <class Kernel, class... Arguments>
  static void run(Grid grid, Kernel kernel, const Arguments&... arguments) {
    const Queue queue(device());
    launch("planted", queue, grid, kernel, arguments...);
    queue.synchronize("planted");
  }

 private:
  Schedule before_;
};

float* data(const Tensor& x) { return x.mutable_data<float>(); }

__global__ void fill(float* out, int count, float value) {
  if (first_item() < count) out[first_item()] = value;
}

TEST_F(Planted, Overrun) {
  if (!is_sanitized) GTEST_SKIP() << "needs AddressSanitizer";
  // Into a block's padding, and past the end of a block that has none.
  for (const int size : {5, 128}) {
    const Tensor x = empty({size}, here());
    run({1}, fill, data(x), size, 1.F);
    EXPECT_DEATH(run({1}, fill, data(x), size + 1, 1.F), "AddressSanitizer.*simulator_test.cc");
  }
}

__global__ void copy_pack(float* to, const float* from) { store_pack(to, load_pack<4>(from)); }

TEST_F(Planted, MisalignedVector) {
  if (!is_sanitized) GTEST_SKIP() << "needs UndefinedBehaviorSanitizer";
  const Tensor x = ones({12}, here());
  run({1, 1}, copy_pack, data(x), data(x) + 4);
  EXPECT_DEATH(run({1, 1}, copy_pack, data(x), data(x) + 5), "misaligned address");
  EXPECT_DEATH(run({1, 1}, copy_pack, data(x) + 5, data(x)), "misaligned address");
}

TEST_F(Planted, UseAfterReleaseToTheCache) {
  if (!is_sanitized) GTEST_SKIP() << "needs AddressSanitizer";
  const Queue queue(device());
  Tensor x = empty({4}, here());
  float* address = data(x);
  launch("planted", queue, {1}, fill, address, 4, 1.F);
  x = {};
  synchronize(device());
  EXPECT_DEATH(run({1}, fill, address, 4, 1.F), "use-after-poison");
}

TEST_F(Planted, UseAfterFree) {
  const auto free_after_launch = [](bool waits) {
    const Queue queue(device());
    void* memory = nullptr;
    check("planted", cudaMalloc(&memory, 16));
    launch("planted", queue, {1}, fill, static_cast<float*>(memory), 4, 1.F);
    if (waits) synchronize(device());
    check("planted", cudaFree(memory));
    synchronize(device());
  };
  free_after_launch(true);
  EXPECT_DEATH(free_after_launch(false), "");
}

TEST_F(Planted, UnwrittenOutput) {
  // The second tensor gets the first one's block, in which the right answer would still lie.
  for (const int written : {3, 2}) {
    const Tensor x = empty({3}, here());
    run({1}, fill, data(x), written, 1.F);
    EXPECT_TRUE(has_values(x, {1, 1, written == 3 ? 1 : NAN}));
  }
}

__global__ void reverse(float* values, bool has_barrier) {
  auto& tile = block_shared<float[32]>();
  tile[threadIdx.x] = values[threadIdx.x];
  if (has_barrier) __syncthreads();
  values[threadIdx.x] = tile[31 - threadIdx.x];
}

TEST_F(Planted, MissingBarrier) {
  for (const bool has_barrier : {true, false}) {
    const Tensor x = arange(32, here());
    run({1, 32}, reverse, data(x), has_barrier);
    EXPECT_EQ(equal(x, 31 - arange(32, here())), has_barrier);
  }
}

__global__ void sum_repeatedly(float* out, bool has_barrier, unsigned reader) {
  using BlockReduce = cub::BlockReduce<float, block_threads>;
  for (int round = 0; round < 4; ++round) {
    const float total =
        BlockReduce(block_shared<BlockReduce::TempStorage>()).Reduce(static_cast<float>(round), std::plus());
    if (threadIdx.x == reader) out[round] = total;
    if (has_barrier) __syncthreads();
  }
}

TEST_F(Planted, BlockReduceMisused) {
  const auto is_right = [](bool has_barrier, unsigned reader) {
    const Tensor x = empty({4}, here());
    run({1}, sum_repeatedly, data(x), has_barrier, reader);
    return has_values(x, {0, 256, 512, 768});
  };
  EXPECT_TRUE(is_right(true, 0));
  EXPECT_FALSE(is_right(false, 0));
  EXPECT_FALSE(is_right(true, 1));
}

__global__ void diverge(unsigned first_group, bool others_wait) {
  if (threadIdx.x < first_group) return __syncthreads();
  if (others_wait) __syncthreads();
}

TEST_F(Planted, BarrierThatNotAllThreadsReach) {
  run({2, 32}, diverge, 32U, false);
  EXPECT_DEATH(run({2, 32}, diverge, 31U, false), "never reach a barrier");
  EXPECT_DEATH(run({2, 32}, diverge, 16U, true), "different barriers");
}

/// The first `callers` lanes each take the number of the lane that is `distance` away.
__global__ void swap_lanes(float* out, unsigned mask, unsigned callers, int distance) {
  if (threadIdx.x < callers) out[threadIdx.x] = __shfl_xor_sync(mask, static_cast<float>(threadIdx.x), distance);
}

__global__ void vote_apart(float* out, bool are_apart) {
  if (are_apart && threadIdx.x < 16) return void(__ballot_sync(~0U, true));
  *out = static_cast<float>(__ballot_sync(~0U, threadIdx.x == 1 || threadIdx.x == 4));
}

TEST_F(Planted, LanesThatDoNotMatchTheirMask) {
  const Tensor x = zeros({5}, here());
  run({1, 32}, swap_lanes, data(x), 0xfU, 4U, 1);
  run({1, 32}, vote_apart, data(x) + 4, false);
  EXPECT_TRUE(has_values(x, {1, 0, 3, 2, 18}));
  EXPECT_DEATH(run({1, 32}, swap_lanes, data(x), 0xfU, 5U, 1), "missing from the mask");
  EXPECT_DEATH(run({1, 32}, swap_lanes, data(x), 0xfU, 3U, 1), "never makes that call");
  EXPECT_DEATH(run({1, 32}, swap_lanes, data(x), 0xfU, 4U, 4), "that its mask leaves out");
  EXPECT_DEATH(run({1, 32}, vote_apart, data(x), true), "different calls");
}

__global__ void count_up(float* out) { out[first_item() + 1] = out[first_item()] + 1; }

TEST_F(Planted, RelianceOnTheOrderOfThreadsOrBlocks) {
  for (const Grid grid : {Grid{1, 64}, Grid{64, 1}}) {
    const Tensor x = zeros({65}, here());
    run(grid, count_up, data(x));
    EXPECT_LT(x[64].item<float>(), 64);
    for (int i = 0; i < 64; ++i) run({1, 1}, count_up, data(x) + i);
    EXPECT_EQ(x[64].item<float>(), 64);
  }
}

TEST_F(Planted, HostReadOfDeviceMemory) {
  if (!simulator::protects_memory()) GTEST_SKIP() << "needs memory protection keys";
  const Tensor x = ones({1}, here());
  EXPECT_EQ(*x.cpu().data<float>(), 1);
  EXPECT_DEATH(EXPECT_EQ(*x.data<float>(), 1), "touched by the host");
}

TEST_F(Planted, AnotherDevicesMemory) {
  if (!simulator::protects_memory()) GTEST_SKIP() << "needs memory protection keys";
  const Tensor own = empty({1}, here()), foreign = empty({1}, {.device = Device::cuda(0)});
  run({1}, fill, data(own), 1, 1.F);
  EXPECT_DEATH(run({1}, fill, data(foreign), 1, 1.F), "by another device");
}

TEST_F(Planted, WrongCurrentDevice) {
  const Tensor x = empty({1}, here());
  const Queue queue(device());
  launch("planted", queue, {1}, fill, data(x), 1, 1.F);
  const DeviceGuard wrong(0);
  EXPECT_REFUSED(launch("planted", queue, {1}, fill, data(x), 1, 1.F), "planted", "another device");
}

/// Queues a copy on a second stream, and returns what it brought.
float copy_on_side_stream(Device device, bool waits_for_writer, bool is_awaited_by_overwriter) {
  const Tensor from = zeros({1}, {.device = device}), to = zeros({1}, {.device = device});
  const Queue queue(device);
  const OwnedStream side = make_stream();
  synchronize(device);
  from.fill_(1);
  if (waits_for_writer) queue.gpu.order(queue.stream, queue.gpu, side.get());
  check("planted", cudaMemcpyAsync(data(to), data(from), sizeof(float), cudaMemcpyDeviceToDevice, side.get()));
  if (is_awaited_by_overwriter) queue.gpu.order(side.get(), queue.gpu, queue.stream);
  from.fill_(2);
  check("planted", cudaStreamSynchronize(side.get()));
  return to.item<float>();
}

TEST_F(Planted, MissingStreamWait) {
  for (const Schedule schedule : {Schedule::late, Schedule::early}) {
    simulator::set_schedule(schedule);
    EXPECT_EQ(copy_on_side_stream(device(), true, true), 1);
    EXPECT_EQ(copy_on_side_stream(device(), false, true), 0);
  }
}

TEST_F(Planted, BufferOverwrittenWhileAnotherStreamReadsIt) {
  simulator::set_schedule(Schedule::early);
  EXPECT_EQ(copy_on_side_stream(device(), true, true), 1);
  EXPECT_EQ(copy_on_side_stream(device(), true, false), 2);
}

TEST_F(Planted, PinnedBufferReusedEarly) {
  const Queue queue(device());
  const PinnedMemory pinned = make_pinned(sizeof(float));
  auto* host = static_cast<float*>(pinned.get());
  for (const bool waits : {true, false}) {
    const Tensor x = empty({1}, here());
    *host = 1;
    check("planted", cudaMemcpyAsync(data(x), host, sizeof(float), cudaMemcpyHostToDevice, queue.stream));
    if (waits) synchronize(device());
    *host = 2;
    EXPECT_EQ(x.item<float>(), waits ? 1 : 2);
  }
}

TEST_F(Planted, EmptyOrOversizedGrid) {
  run({1, 1024}, fill, nullptr, 0, 1.F);
  EXPECT_REFUSED(run({0}, fill, nullptr, 0, 1.F), "planted", "configuration");
  EXPECT_REFUSED(run({1, 1025}, fill, nullptr, 0, 1.F), "planted", "configuration");
}

TEST_F(Planted, BadLeadingDimension) {
  const Tensor a = ones({6}, here()), c = empty({9}, here()), workspace = empty({64}, here());
  const Queue queue(device());
  const Cublas& api = Cublas::get();
  cublasHandle_t handle = nullptr;
  api.cublasCreate_v2(&handle);
  api.cublasSetStream_v2(handle, queue.stream);
  api.cublasSetWorkspace_v2(handle, data(workspace), 256);
  const auto multiply = [&](std::int64_t ld) {
    const float one = 1, zero = 0;
    return api.cublasGemmEx_64(handle, CUBLAS_OP_N, CUBLAS_OP_T, 3, 3, 2, &one, data(a), CUDA_R_32F, 3, data(a),
                               CUDA_R_32F, ld, &zero, data(c), CUDA_R_32F, 3, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  EXPECT_EQ(multiply(3), CUBLAS_STATUS_SUCCESS);
  EXPECT_TRUE(has_values(c.sum(), {18}));
  EXPECT_EQ(multiply(2), CUBLAS_STATUS_INVALID_VALUE);
  const DeviceGuard wrong(0);
  EXPECT_DEATH(multiply(3), "another device was current");
}

TEST_F(Planted, WaitOrAllocationDuringACapture) {
  const auto capture = [](const std::function<void(cudaStream_t)>& step) {
    const OwnedStream stream = make_stream();
    cudaGraph_t graph = nullptr;
    check("planted", cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal));
    step(stream.get());
    check("planted", cudaStreamEndCapture(stream.get(), &graph));
    cudaGraphDestroy(graph);
  };
  void* memory = nullptr;
  capture([](cudaStream_t) {});
  EXPECT_DEATH(capture(cudaStreamSynchronize), "capturing stream was waited for");
  EXPECT_DEATH(capture([&](cudaStream_t) { cudaMalloc(&memory, 1); }), "during a capture");

  const OwnedStream other = make_stream();
  const OwnedEvent event = make_event();
  const Tensor x = empty({1}, {.device = Device::cuda(0)});
  const PinnedMemory pinned = make_pinned(sizeof(float));
  float pageable = 0;
  const auto upload_from = [&](const void* from) {
    capture(
        [&](cudaStream_t stream) { cudaMemcpyAsync(data(x), from, sizeof(float), cudaMemcpyHostToDevice, stream); });
  };
  upload_from(pinned.get());
  EXPECT_DEATH(upload_from(&pageable), "pageable memory was captured");
  EXPECT_DEATH(capture([&](cudaStream_t) { cudaStreamSynchronize(other.get()); }), "waited .* during a capture");
  EXPECT_DEATH(capture([&](cudaStream_t) { cudaEventQuery(event.get()); }), "queried during a capture");
  EXPECT_DEATH(capture([&](cudaStream_t) { x.zero_(); }), "outside its capture");
}

TEST_F(Planted, TimeBetweenUnfinishedOrUntimedEvents) {
  const OwnedEvent timed = make_event(cudaEventDefault), untimed = make_event();
  float milliseconds = -1;
  for (cudaEvent_t event : {timed.get(), untimed.get()}) check("planted", cudaEventRecord(event, nullptr));
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, timed.get(), timed.get()), cudaErrorNotReady);
  check("planted", cudaStreamSynchronize(nullptr));
  EXPECT_FALSE(succeeded(cudaEventElapsedTime(&milliseconds, timed.get(), untimed.get())));
  EXPECT_TRUE(succeeded(cudaEventElapsedTime(&milliseconds, timed.get(), timed.get())));
  EXPECT_EQ(milliseconds, 0);
}

#ifdef SHEAF_HAS_NCCL

/// Sums over two ranks. Rank 1 gives `count` elements, or makes no call if that is 0.
float sum_over_ranks(std::size_t count) {
  const Nccl& api = Nccl::get();
  ncclComm_t comms[2];
  const auto as_group = [&](const std::function<void(int)>& call) {
    api.ncclGroupStart();
    for (int rank = 0; rank < 2; ++rank) {
      const DeviceGuard guard(rank);
      call(rank);
    }
    api.ncclGroupEnd();
    for (ncclComm_t comm : comms) {
      for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) api.ncclCommGetAsyncError(comm, &state);
    }
  };
  ncclUniqueId id;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  api.ncclGetUniqueId(&id);
  as_group([&](int rank) { api.ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config); });
  const Tensor x[] = {ones({2}, {.device = "cuda:0"}), ones({2}, {.device = "cuda:1"})};
  as_group([&](int rank) {
    if (rank == 1 && count == 0) return;
    api.ncclReduce(data(x[rank]), data(x[rank]), rank == 0 ? 2 : count, ncclFloat32, ncclSum, 0, comms[rank],
                   Queue(Device::cuda(rank)).stream);
  });
  const auto total = x[0][1].item<float>();
  for (ncclComm_t comm : comms) api.ncclCommAbort(comm);
  return total;
}

TEST_F(Planted, MismatchedOrMissingCollective) {
  EXPECT_EQ(sum_over_ranks(2), 2);
  EXPECT_DEATH(sum_over_ranks(1), "ranks of a collective disagree");
  EXPECT_DEATH(sum_over_ranks(0), "can never complete");
}

#endif

}  // namespace
}  // namespace sheaf::test
