// Living beside a program that has GPU memory and streams of its own.

#include <sheaf/borrow.h>
#include <sheaf/capture.h>
#include <sheaf/gpu.h>

#include "cuda/handles.h"
#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using namespace detail::cu;

constexpr CopyOptions non_blocking = {.non_blocking = true};

class Embedding : public OnGpu {
 protected:
  /// Memory from the driver, which the last tensor frees.
  Tensor foreign(std::int64_t size) {
    const DeviceGuard guard(device().index());
    void* memory = nullptr;
    check("test", cudaMalloc(&memory, static_cast<std::size_t>(size) * sizeof(float)));
    return from_blob(memory, {size}, {DType::f32, device(), {}, [this](void* data) {
                                        check("test", cudaFree(data));
                                        ++freed_;
                                      }});
  }

  static OwnedStream own_stream() {
    const DeviceGuard guard(device().index());
    return make_stream();
  }

  static void copy_on(cudaStream_t stream, const Tensor& to, const Tensor& from) {
    const DeviceGuard guard(device().index());
    check("test",
          cudaMemcpyAsync(to.mutable_data<float>(), from.data<float>(),
                          static_cast<std::size_t>(to.numel()) * sizeof(float), cudaMemcpyDeviceToDevice, stream));
  }

  int freed_ = 0;
};

TEST_F(Embedding, ADeleterWaitsForTheQueuedWork) {
  const Tensor sum = foreign(100).fill_(2).sum();
  EXPECT_EQ(freed_, 1);
  EXPECT_TRUE(has_values(sum, {200}));

  const OwnedStream stream = own_stream();
  Tensor x = foreign(100).fill_(3);
  const gpu::StreamGuard guard(device(), stream.get());
  const Tensor guarded = std::exchange(x, {}).sum();
  EXPECT_EQ(freed_, 2);
  EXPECT_TRUE(has_values(guarded, {300}));
}

TEST_F(Embedding, ALoanInACapturedStepLastsAsLongAsTheGraph) {
  const Tensor memory = ones({2}, here());
  {
    CapturedStep step(device(), [&](TensorDict& /*td*/) {
      from_blob(memory.mutable_data<float>(), {2}, {{}, device(), {}, [&](void* /*data*/) { ++freed_; }}).mul_(2);
    });
    for (int i = 0; i < 4; ++i) step();
    EXPECT_EQ(step.replays(), 3);
    EXPECT_EQ(freed_, 1);
  }
  EXPECT_EQ(freed_, 2);
  EXPECT_TRUE(has_values(memory, {16, 16}));
}

TEST_F(Embedding, APointerMustBeOnTheNamedGpu) {
  float host[1] = {};
  EXPECT_REFUSED(from_blob(host, {1}, {.device = device()}), "from_blob", "is on cpu:0");
  EXPECT_REFUSED(from_blob(host, {1}, {.device = Device::cuda(99)}), "cuda:99");
  if (gpu::device_count() < 2) return;
  const Tensor x = ones({1}, here());
  EXPECT_REFUSED(from_blob(x.data<float>(), {1}, {.device = Device::cuda(0)}), "is on " + to_string(device()));
}

TEST_F(Embedding, EventsHandABufferBackAndForth) {
  const OwnedStream stream = own_stream();
  const Tensor action = foreign(3).zero_(), obs = foreign(3).fill_(1);
  const gpu::Event acted(device()), stepped(device());
  EXPECT_TRUE(stepped.query());
  for (int i = 0; i < 3; ++i) {
    action.copy_(obs * 2);
    acted.record();
    acted.wait(stream.get());
    copy_on(stream.get(), obs, action);
    stepped.record(stream.get());
    stepped.wait();
  }
  EXPECT_TRUE(has_values(obs, {8, 8, 8}));
  EXPECT_TRUE(stepped.query());
}

TEST_F(Embedding, AnEventBelongsToOneGpu) {
  EXPECT_REFUSED(gpu::Event(Device()), "Event", "cpu:0");
  if (gpu::device_count() < 2) return;
  EXPECT_REFUSED(gpu::Event(Device::cuda(0)).record(own_stream().get()), "not one of cuda:0");
}

TEST_F(Embedding, NonBlockingCopiesConvertAndBroadcastOnTheGpu) {
  const Tensor plain = arange(6.).view({2, 3}), pinned = plain.pin_memory();
  EXPECT_TRUE(pinned.is_pinned() && pinned[1].is_pinned() && pinned.pin_memory().is_same(pinned));
  EXPECT_FALSE(plain.is_pinned() || ones({1}, here()).is_pinned());
  EXPECT_REFUSED(ones({1}, here()).pin_memory(), "pin_memory", "cpu()");

  const Tensor x = pinned.to(device(), non_blocking), wide = zeros({3, 2}, here(DType::f64)).t();
  wide.copy_(pinned[1], non_blocking);
  const Tensor back = x.t().to(Device(), non_blocking), rows = zeros({2, 3}, {DType::i32}).pin_memory();
  rows.copy_(wide[0], non_blocking);
  const gpu::Event arrived(device());
  arrived.record();
  arrived.synchronize();
  EXPECT_TRUE(back.is_pinned());
  EXPECT_TRUE(has_values(back, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(has_values(rows, {3, 4, 5, 3, 4, 5}));
}

TEST_F(Embedding, OtherCopiesAreDoneOnReturn) {
  const Tensor x = arange(4., here()).view({2, 2}), plain = zeros({2, 2}), strided = plain.pin_memory().t();
  EXPECT_TRUE(has_values(plain.copy_(x, non_blocking), {0, 1, 2, 3}));
  EXPECT_TRUE(has_values(strided.copy_(x, non_blocking), {0, 1, 2, 3}));
  EXPECT_REFUSED(strided.t().copy_(ones({3}, here()), non_blocking), "does not broadcast");

  const Tensor leaf = ones({2}).requires_grad_();
  (leaf.pin_memory().to(device(), non_blocking) * 3).sum().backward();
  EXPECT_TRUE(has_values(leaf.grad(), {3, 3}));
}

TEST_F(Embedding, PinnedMemoryOutlivesItsCopy) {
  std::vector<Tensor> uploads;
  for (int i = 1; i <= 3; ++i) uploads.push_back(full({1}, 1.0 * i).pin_memory().to(device(), non_blocking));
  EXPECT_TRUE(has_values(cat(uploads), {1, 2, 3}));

  PinnedMemory own = make_pinned(sizeof(float));
  Tensor borrowed = from_blob(static_cast<float*>(own.get()), {1}, {.deleter = [&](void* /*data*/) { own.reset(); }});
  const Tensor upload = std::exchange(borrowed, {}).fill_(5).to(device(), non_blocking);
  EXPECT_TRUE(own);
  EXPECT_TRUE(has_values(upload, {5}));
  EXPECT_FALSE(own);
}

TEST_F(Embedding, TheMemoryLimitHoldsAndTheCacheMakesRoom) {
  constexpr std::int64_t mebibyte = 1 << 20;
  const auto take = [](std::int64_t count) { return empty({count * mebibyte}, here(DType::u8)); };
  const std::size_t limit = bytes_in_use() + 4 * mebibyte;
  take(8);
  gpu::set_memory_limit(device(), limit);
  EXPECT_LE(memory_stats(device()).reserved_bytes, limit);
  take(2);
  {
    const Tensor held = take(3);
    EXPECT_THROW(take(2), OutOfMemoryError);
    EXPECT_REFUSED(take(2), "set_memory_limit allows");
    EXPECT_REFUSED(gpu::set_memory_limit(device(), 1), "in use");
    EXPECT_NO_THROW(take(1));
    EXPECT_LE(memory_stats(device()).reserved_bytes, limit);
  }
  gpu::set_memory_limit(device(), SIZE_MAX);
  EXPECT_NO_THROW(take(8));
  EXPECT_REFUSED(gpu::set_memory_limit(Device(), 1), "cpu:0");
}

}  // namespace
}  // namespace sheaf::test
