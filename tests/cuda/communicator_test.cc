#include "parallel/communicator.h"

#include <sheaf/gpu.h>
#include <sheaf/sheaf.h>

#include <cstdlib>
#include <thread>

#include "cuda/handles.h"
#include "cuda/nccl_table.h"
#include "parallel/distributed/transport.h"
#include "tests/cuda/on_gpu.h"
#include "tests/parallel/thread_ranks.h"

namespace sheaf::test {
namespace {

using detail::make_nccl_communicator;

class Nccl : public OnSeveralGpus {
 protected:
  /// Rank `i` holds `(i + 1) * [0, 1, 2]`, once the work that is queued has run.
  static std::vector<Tensor> buffers(DType dtype) {
    std::vector<Tensor> all;
    for (const Device where : devices()) all.push_back((arange(3, {DType::f32, where}) * (all.size() + 1)).to(dtype));
    return all;
  }
};

TEST_F(Nccl, BroadcastsAnyType) {
  const auto communicator = make_nccl_communicator(devices());
  for (const DType dtype : {DType::boolean, DType::i64, DType::bf16}) {
    const std::vector<Tensor> all = buffers(dtype);
    all.back().zero_();
    communicator->broadcast(all);
    all[0].zero_();
    for (std::size_t i = 1; i < all.size(); ++i) {
      EXPECT_TRUE(has_values(all[i], {0, 1, dtype == DType::boolean ? 1. : 2.})) << dtype << " on rank " << i;
    }
  }
}

TEST_F(Nccl, IsRefusedInACapture) {
  const auto communicator = make_nccl_communicator(devices());
  const std::vector<Tensor> all = buffers(DType::f32);
  CapturedStep step(device(), [&](TensorDict&) { communicator->broadcast(all); });
  step();
  EXPECT_REFUSED(step(), "broadcast", "outside the capture");
}

TEST_F(Nccl, ReducesEveryRealTypeIntoTheFirst) {
  const auto communicator = make_nccl_communicator(devices());
  const double total = gpu::device_count() * (gpu::device_count() + 1) / 2.;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const std::vector<Tensor> all = buffers(dtype);
    communicator->reduce(all);
    const Tensor second = all[1].clone();
    all[1].zero_();
    EXPECT_TRUE(has_values(all[0], {0, total, 2 * total})) << dtype;
    EXPECT_TRUE(has_values(second, {0, 2, 4})) << dtype;
  }
}

TEST_F(Nccl, QueuedWorkOutlivesTheCommunicator) {
  const std::vector<Tensor> all = buffers(DType::f32);
  make_nccl_communicator(devices())->broadcast(all);
  EXPECT_TRUE(has_values(all.back(), {0, 1, 2}));
}

TEST_F(Nccl, DataParallelFollowsTheCallersStreams) {
  nn::Linear layer(1, 1);
  layer.to(device());
  parallel::DataParallel replicas(layer, devices());
  const Device second = devices()[1];
  const detail::cu::DeviceGuard current(second.index());
  const detail::cu::OwnedStream stream = detail::cu::make_stream();
  const gpu::StreamGuard guard(second, stream.get());
  const Tensor x = arange(16, here()).view({16, 1}), y = Value(replicas(x)).as<Tensor>();
  y.sum().backward();
  EXPECT_TRUE(is_close(y, layer(x)));
  EXPECT_TRUE(has_values(layer.weight.grad(), {120}));
}

TEST_F(Nccl, RefusesBadDevicesAndSettings) {
  EXPECT_REFUSED(make_nccl_communicator({device(), device()}), "NCCL", to_string(device()), "distinct");
  EXPECT_REFUSED(make_nccl_communicator({device(), Device()}), "NCCL", "cpu:0");
  setenv("SHEAF_NCCL_TIMEOUT", "soon", 1);
  EXPECT_REFUSED(make_nccl_communicator(devices()), "SHEAF_NCCL_TIMEOUT", "soon");
  unsetenv("SHEAF_NCCL_TIMEOUT");
}

// A group of one never calls NCCL, so these do it directly. They are all of NCCL that a single GPU can run.
using NcclOnOneGpu = OnGpu;

TEST_F(NcclOnOneGpu, ARankRunsEachCollective) {
  const auto rank =
      detail::make_nccl_rank(device(), 0, 1, std::chrono::seconds(20), [](const std::string& id) { return id; });
  for (const DType dtype : {DType::i64, DType::bf16, DType::f32}) {
    const Tensor x = arange(3, here(dtype));
    rank->start_all_reduce(x, parallel::ReduceOp::sum);
    rank->start_all_reduce(x, parallel::ReduceOp::max);
    rank->start_broadcast(x, 0);
    rank->join();
    EXPECT_TRUE(has_values(x, {0, 1, 2})) << dtype;
  }
}

TEST_F(NcclOnOneGpu, ARanksCollectiveBecomesPartOfAGraph) {
  const auto rank =
      detail::make_nccl_rank(device(), 0, 1, std::chrono::seconds(20), [](const std::string& id) { return id; });
  const Tensor x = ones({3}, here());
  CapturedStep step(device(), [&](TensorDict&) {
    gpu::current_stream(device());  // With no group, the collective is no job, so this keeps the graph as it stands.
    rank->start_all_reduce(x.mul_(2), parallel::ReduceOp::sum);
    rank->join();
  });
  for (int i = 0; i < 4; ++i) step(), rank->follow_graph();
  EXPECT_EQ(step.replays(), 3);
  EXPECT_TRUE(has_values(x, {16, 16, 16}));
}

// In place, one rank has nothing to move.
TEST_F(NcclOnOneGpu, AnAllReduceMovesData) {
  const auto& nccl = detail::cu::Nccl::get();
  const detail::cu::DeviceGuard current(device().index());
  ncclUniqueId id;
  ASSERT_EQ(nccl.ncclGetUniqueId(&id), ncclSuccess);
  ncclComm_t comm = nullptr;
  const auto run = [&](const auto& call) {
    nccl.ncclGroupStart();
    call();
    ncclResult_t state = nccl.ncclGroupEnd();
    while (state == ncclInProgress && nccl.ncclCommGetAsyncError(comm, &state) == ncclSuccess)
      std::this_thread::yield();
    return state;
  };
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ASSERT_EQ(run([&] { nccl.ncclCommInitRankConfig(&comm, 1, id, 0, &config); }), ncclSuccess);
  const Tensor from = arange(1000, here()), to = zeros_like(from);
  const auto all_reduce = [&] {
    nccl.ncclAllReduce(from.data<float>(), to.mutable_data<float>(), 1000, ncclFloat32, ncclSum, comm,
                       gpu::current_stream(device()));
  };
  EXPECT_EQ(run(all_reduce), ncclSuccess);
  EXPECT_TRUE(is_close(to, from, {0, 0}));
  nccl.ncclCommAbort(comm);
}

TEST_F(NcclOnOneGpu, RanksThatShareItAreToldAndGoOnWithTheHost) {
  run_ranks({device(), device()}, [](const parallel::ProcessGroup& group) {
    EXPECT_REFUSED(group.all_reduce(ones({2}, here())), "ranks 0 and 1", "same GPU");
    EXPECT_TRUE(has_values(group.all_reduce(ones({2})), {2, 2}));
  });
}

}  // namespace
}  // namespace sheaf::test
