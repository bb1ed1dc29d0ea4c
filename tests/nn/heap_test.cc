// Once warm, acting and training ask neither the heap nor the system for memory. This program counts every `new`.

#include <gtest/gtest.h>
#include <sheaf/sheaf.h>

#include <cstdlib>

#include "tests/support/testing.h"

namespace {
thread_local std::uint64_t news = 0;
}  // namespace

// Not inlined, or GCC would take the pair for a mismatch.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++news;
  if (void* block = std::malloc(bytes + 1)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

namespace sheaf::test {
namespace {

std::uint64_t allocations_once_warm(const std::function<void()>& work) {
  const auto count = [] { return news + memory_stats({}).system_allocations; };
  for (int i = 0; i < 3; ++i) work();
  const std::uint64_t before = count();
  for (int i = 0; i < 10; ++i) work();
  return count() - before;
}

nn::Sequential make_policy() {
  return {nn::Linear(17, 64), nn::Tanh(),         nn::Linear(64, 64),
          nn::ReLU(),         nn::Linear(64, 12), nn::NormalParamExtractor()};
}

TEST(Heap, TheCountCounts) {
  EXPECT_GE(allocations_once_warm([] { zeros({3}).to_vector<float>(); }), 10U);
}

TEST(Heap, ActingAllocatesNothing) {
  const nn::TensorDictModule policy(make_policy(), {"obs"}, {"loc", "scale"});
  const NoGrad no_grad;
  const auto act = [&] {
    const TensorDict td = policy(TensorDict({{"obs", randn({1, 17})}}, {1}));
    dist::Normal(td["loc"], td["scale"]).sample();
  };
  EXPECT_EQ(allocations_once_warm(act), 0U);
}

TEST(Heap, AnOnnxPolicyAllocatesNothing) {
  const NoGrad no_grad;
  for (const char* name : {"mlp", "lstm", "gru", "pixels", "signal", "attention", "shifts", "decoder"}) {
    const nn::OnnxModule policy = nn::load_onnx(fixture("files/" + std::string(name) + ".onnx"));
    const TensorDict inputs = load(fixture("files/onnx_outputs.safetensors")).child(name).select(policy.in_keys());
    const TensorDict one_row = inputs.apply(
        [&](const Tensor& x) { return clone(x.narrow(name == std::string("lstm") && x.dim() == 3 ? 1 : 0, 0, 1)); });
    EXPECT_EQ(allocations_once_warm([&] { policy(TensorDict(one_row)); }), 0U) << name;
  }
}

TEST(Heap, ATrainingStepAllocatesNothing) {
  const nn::Sequential policy = make_policy();
  const std::vector<Tensor> parameters = policy.parameters();
  optim::Adam adam(parameters);
  const TensorDict data({{"obs", randn({500, 17})}, {"action", randn({500, 6})}}, {500});
  const auto step = [&] {
    const TensorDict batch = data[randint(500, {64})];
    const auto [loc, scale] = policy(batch["obs"]).unpack<Tensor, Tensor>();
    adam.zero_grad();
    (-dist::Normal(loc, scale).log_prob(batch["action"]).mean()).backward();
    nn::clip_grad_norm_(parameters, 1);
    adam.step();
  };
  EXPECT_EQ(allocations_once_warm(step), 0U);
}

TEST(Heap, AReplayAllocatesNothing) {
  const nn::Sequential policy = make_policy();
  optim::Adam adam(policy.parameters());
  const auto learn = [&](TensorDict& td) {
    const auto [loc, scale] = policy(td["obs"]).unpack<Tensor, Tensor>();
    adam.zero_grad();
    td.set("loss", exp(loc - 2 * scale).mean())["loss"].backward();
    adam.step();
  };
  CapturedStep step(Device(), learn, {.replay_on_cpu = true});
  EXPECT_EQ(allocations_once_warm([&] { step({{"obs", randn({8, 17})}}), step({{"obs", randn({8, 17})}}); }), 0U);
  EXPECT_EQ(step.replays(), 24);
}

}  // namespace
}  // namespace sheaf::test
