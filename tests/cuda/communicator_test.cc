#include "parallel/communicator.h"

#include <sheaf/gpu.h>
#include <sheaf/sheaf.h>

#include <cstdlib>

#include "cuda/handles.h"
#include "tests/cuda/on_gpu.h"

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

}  // namespace
}  // namespace sheaf::test
