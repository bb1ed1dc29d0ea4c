#include <dlpack/dlpack.h>
#include <sheaf/autograd.h>
#include <sheaf/borrow.h>
#include <sheaf/optim.h>

#include <array>

#include "tests/support/testing.h"

#ifndef DLPACK_MAJOR_VERSION
// What DLPack 1 added.
struct DLManagedTensorVersioned {
  struct {
    std::uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace sheaf::test {
namespace {

TEST(Blob, SharesTheMemoryBothWays) {
  struct Body {
    float position[2], mass;
  } bodies[] = {{{1, 2}, 10}, {{3, 4}, 20}};
  const Tensor positions = from_blob(bodies[0].position, {2, 2}, {.strides = Shape{3, 1}});
  bodies[1].position[0] = 5;
  EXPECT_TRUE(has_values(positions, {1, 2, 5, 4}));
  positions.copy_(matmul(positions, 2 * eye(2)));
  EXPECT_EQ(bodies[1].position[1], 8);
  EXPECT_EQ(bodies[0].mass, 10);

  std::uint16_t halves[] = {0x3c00, 0xc000};
  EXPECT_TRUE(has_values(from_blob(halves, {2}, {.dtype = DType::f16}), {1, -2}));
}

TEST(Blob, TheDeleterRunsOnceAfterTheLastView) {
  std::array<double, 4> memory = {};
  for (const std::int64_t size : {4, 0}) {
    std::vector<void*> deleted;
    Tensor view = from_blob(memory.data(), {size}, {.deleter = [&](void* data) { deleted.push_back(data); }}).detach();
    EXPECT_TRUE(deleted.empty());
    view = {};
    EXPECT_EQ(deleted, std::vector<void*>{memory.data()});
  }
  EXPECT_TRUE(has_values(from_blob(static_cast<float*>(nullptr), {0, 3}).sum(0), {0, 0, 0}));
}

TEST(Blob, ConstMemoryIsNeverWritten) {
  const float memory[] = {1, 2};
  const Tensor x = from_blob(memory, {2});
  EXPECT_REFUSED(x.add_(1), "read-only");
  EXPECT_REFUSED(x[0].fill_(0), "fill_", "read-only");
  EXPECT_REFUSED(x.index_put_({tensor({0})}, 5), "read-only");
  EXPECT_REFUSED(x.mutable_data<float>(), "read-only");
  x.requires_grad_().sum().backward();
  EXPECT_REFUSED(optim::Adam({x}).step(), "Adam", "read-only");
  const Tensor other = ones({1}).requires_grad_();
  other.sum().backward();
  EXPECT_REFUSED(optim::SGD({other, x}).step(), "SGD", "read-only");
  EXPECT_TRUE(has_values(other, {1}));
  EXPECT_TRUE(has_values(x, {1, 2}));
}

TEST(Blob, BadDescriptionsAreRefusedAndNothingIsDeleted) {
  double memory[4] = {};
  const auto deleter = [](void* /*data*/) { ADD_FAILURE() << "the memory is still the caller's"; };
  const auto with_strides = [&](const Shape& strides) { from_blob(memory, {2, 2}, {{}, {}, strides, deleter}); };
  EXPECT_REFUSED(with_strides({1}), "a stride for each axis");
  EXPECT_REFUSED(with_strides({-2, 1}), "negative");
  EXPECT_REFUSED(with_strides({INT64_MAX, INT64_MAX}), "2^56");
  EXPECT_REFUSED(from_blob(memory, {-1}, {.deleter = deleter}), "negative");
  EXPECT_REFUSED(from_blob(memory, {4}, {.dtype = DType::f32}), "f64", "f32");
  EXPECT_REFUSED(from_blob(static_cast<void*>(memory), {4}, {}), "dtype");
  EXPECT_REFUSED(from_blob(static_cast<float*>(nullptr), {4}, {.deleter = deleter}), "null");
  EXPECT_REFUSED(from_blob(reinterpret_cast<char*>(memory) + 2, {1}, {.dtype = DType::f32}), "multiple of 4");
}

SHEAF_SUITE_ON_EACH_BACK_END(Borrowed);

Tensor borrow(const Tensor& x) { return from_blob(x.mutable_data<float>(), x.shape(), {.device = x.device()}); }

TEST_P(Borrowed, SeparateLoansMayOverlap) {
  constexpr int size = 1000;
  const auto shifted = [&](const std::function<void(const Tensor&, const Tensor&)>& write, bool lends_target) {
    const Tensor memory = arange(size + 1, here()), target = memory.narrow(0, 1, size);
    write(lends_target ? borrow(target) : target, borrow(memory.narrow(0, 0, size)));
    return target;
  };
  const Tensor old = arange(size, here());
  for (const bool lends_target : {true, false}) {
    EXPECT_TRUE(equal(shifted([](auto& to, auto& from) { to.copy_(from); }, lends_target), old));
    EXPECT_TRUE(equal(shifted([](auto& to, auto& from) { to.add_(from); }, lends_target), 2 * old + 1));
    EXPECT_TRUE(equal(shifted([](auto& to, auto& from) { to.index_put_({arange(size)}, from); }, lends_target), old));
  }
}

TEST_P(Borrowed, GradientsUseTheValuesOfTheForwardPass) {
  const Tensor memory = values({1, 2, 3}), places = tensor({0, 0}, here(DType::i64));
  const Tensor weights = ones({3}, here()).requires_grad_();
  const Tensor loss = (weights * borrow(memory)).sum() +
                      10 * weights[from_blob(places.data<std::int64_t>(), {2}, {.device = device()})].sum();
  memory.zero_();
  places.fill_(2);
  loss.backward();
  EXPECT_TRUE(has_values(weights.grad(), {21, 2, 3}));
}

TEST_P(Borrowed, AGradientDoesNotMoveIntoTheLoan) {
  const Tensor memory = values({1, 2}), leaf = zeros({2}, here()).requires_grad_();
  const Function lends = {.name = "lends",
                          .forward = [](const auto& inputs, auto&) { return Function::Tensors{inputs[0] * 1}; },
                          .backward = [&](const auto&, const auto&) { return Function::Tensors{borrow(memory)}; }};
  for (int i = 0; i < 2; ++i) lends({leaf})[0].sum().backward();
  EXPECT_TRUE(has_values(leaf.grad(), {2, 4}));
  EXPECT_TRUE(has_values(memory, {1, 2}));
}

TEST_P(Borrowed, DLPackDescribesAViewAndKeepsItsMemory) {
  Tensor x = arange(12, here(DType::i32)).view({3, 4}).t().narrow(0, 1, 2);
  const void* first = x.data<int>();
  DLManagedTensor* managed = to_dlpack(std::exchange(x, {}));
  const DLTensor& described = managed->dl_tensor;
  EXPECT_EQ(static_cast<char*>(described.data) + described.byte_offset, first);
  EXPECT_EQ(described.device.device_type, device().is_cuda() ? kDLCUDA : kDLCPU);
  EXPECT_EQ(described.device.device_id, device().is_cuda() ? device().index() : 0);
  EXPECT_EQ(std::tuple(described.dtype.code, described.dtype.bits, described.dtype.lanes), std::tuple(kDLInt, 32, 1));
  ASSERT_EQ(described.ndim, 2);
  EXPECT_EQ(Shape({described.shape[0], described.shape[1], described.strides[0], described.strides[1]}),
            Shape({2, 3, 1, 4}));
  const Tensor back = from_dlpack(managed);
  EXPECT_EQ(back.data<int>(), first);
  EXPECT_TRUE(has_values(back, {1, 5, 9, 2, 6, 10}));
}

TEST_P(Borrowed, DLPackCarriesEveryTypeAndShape) {
  using enum DType;
  for (const DType dtype : {boolean, u8, i32, i64, f16, bf16, f32, f64}) {
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{2, 1, 3}}) {
      const Tensor x = ones(shape, here(dtype));
      for (const Tensor& back : {from_dlpack(to_dlpack(x)), from_dlpack(to_dlpack_versioned(x))}) {
        EXPECT_EQ(back.dtype(), dtype);
        EXPECT_TRUE(is_close(back, x)) << dtype << shape;
      }
    }
  }
}

TEST_P(Borrowed, AConsumerMayWriteToAnExport) {
  const Tensor x = values({1, 2}), weights = ones({2}, here()).requires_grad_();
  const Tensor theirs = from_dlpack(to_dlpack_versioned(x)), loss = (weights * x).sum();
  theirs.fill_(7);
  loss.backward();
  EXPECT_TRUE(has_values(x, {7, 7}));
  EXPECT_TRUE(has_values(weights.grad(), {1, 2}));
}

TEST_P(Borrowed, AnExportAfterTheForwardPassIsRefusedAtBackward) {
  const Tensor x = values({1, 2}), loss = (ones({2}, here()).requires_grad_() * x).sum();
  const Tensor theirs = from_dlpack(to_dlpack(x)).fill_(7);
  EXPECT_REFUSED(loss.backward(), "changed in place");
}

class Producer : public testing::Test {
 protected:
  float memory_[5] = {0, 1, 2, 3, 4};
  std::int64_t shape_[2] = {2, 2};
  int deletions_ = 0;
  DLManagedTensorVersioned managed_ = {{1, 3},
                                       &deletions_,
                                       [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
                                       0,
                                       {memory_, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape_, nullptr, sizeof(float)}};
};

TEST_F(Producer, MayGiveAnOffsetNoStridesAndNoDeleter) {
  EXPECT_TRUE(has_values(from_dlpack(&managed_).t(), {1, 3, 2, 4}));
  EXPECT_EQ(deletions_, 1);
  DLManagedTensor legacy = {managed_.dl_tensor, nullptr, nullptr};
  legacy.dl_tensor.device.device_type = kDLCUDAHost;
  from_dlpack(&legacy).zero_();
  EXPECT_EQ(memory_[4], 0);
}

TEST_F(Producer, ReadOnlyStaysReadOnly) {
  managed_.flags = 1;
  const Tensor x = from_dlpack(&managed_);
  EXPECT_REFUSED(x.zero_(), "read-only");
  EXPECT_REFUSED(to_dlpack(x), "to_dlpack_versioned");
  DLManagedTensorVersioned* again = to_dlpack_versioned(x);
  EXPECT_EQ(again->version.major, 1);
  EXPECT_EQ(again->flags, 1);
  again->deleter(again);
}

TEST_F(Producer, KeepsWhatIsRefused) {
  const auto changed = [&](const std::function<void(DLManagedTensorVersioned&)>& change) {
    DLManagedTensorVersioned copy = managed_;
    change(copy);
    from_dlpack(&copy);
  };
  EXPECT_REFUSED(changed([](auto& m) { m.version.major = 2; }), "version 2");
  EXPECT_REFUSED(changed([](auto& m) { m.dl_tensor.dtype = {kDLInt, 16, 1}; }), "int16");
  EXPECT_REFUSED(changed([](auto& m) { m.dl_tensor.dtype.lanes = 4; }), "float32x4");
  EXPECT_REFUSED(changed([](auto& m) { m.dl_tensor.device.device_type = kDLROCM; }), "device type 10");
  EXPECT_REFUSED(changed([](auto& m) { m.dl_tensor.ndim = 9; }), "axes, got 9");
  EXPECT_REFUSED(changed([](auto& m) { m.dl_tensor.shape = nullptr; }), "no shape");
  EXPECT_REFUSED(changed([](auto& m) { m.dl_tensor.byte_offset = 1; }), "from_dlpack", "multiple of 4");
  EXPECT_REFUSED(from_dlpack(static_cast<DLManagedTensor*>(nullptr)), "null");
  EXPECT_EQ(deletions_, 0);
}

}  // namespace
}  // namespace sheaf::test
