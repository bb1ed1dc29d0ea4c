#include <sheaf/autograd.h>

#include <thread>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Autograd);

TEST_P(Autograd, GradientsAccumulateUntilCleared) {
  const Tensor x = values({1, 2}).requires_grad_();
  EXPECT_FALSE(x.grad().defined());
  (x * x + x).sum().backward();
  (x * 10).backward(values({1, -1}));
  EXPECT_TRUE(has_values(x.grad(), {13, -5}));
  x.set_grad({});
  EXPECT_FALSE(x.grad().defined());
  x.backward(values({7, 8}));
  EXPECT_TRUE(has_values(x.grad(), {7, 8}));
}

TEST_P(Autograd, AGradientKeepsItsBufferUnlessTheUserHoldsIt) {
  const Tensor x = values({1, 2}).requires_grad_();
  const auto fresh_gradient = [&](double gain) {
    x.set_grad({});
    (x * gain).sum().backward();
    return x.grad();
  };
  const auto* first = fresh_gradient(2).data<float>();
  const Tensor held = fresh_gradient(3);
  EXPECT_EQ(held.data<float>(), first);
  EXPECT_TRUE(has_values(fresh_gradient(4), {4, 4}));
  EXPECT_TRUE(has_values(held, {3, 3}));
}

TEST_P(Autograd, LeavesNeverShareAGradient) {
  const Tensor a = values({1}).requires_grad_(), b = values({1}).requires_grad_(), seed = values({5});
  (a + b).backward(seed);
  a.grad() *= 2;
  EXPECT_TRUE(has_values(b.grad(), {5}));
  EXPECT_TRUE(has_values(seed, {5}));
}

TEST_P(Autograd, GradientsReturnAcrossTypesAndDevices) {
  const Tensor x = tensor({1., 2.}, {.device = "cpu:1", .requires_grad = true});
  (x.to(device(), DType::f16) * values({3, 4})).sum().backward();
  EXPECT_EQ(x.grad().dtype(), DType::f64);
  EXPECT_EQ(x.grad().device(), Device::cpu(1));
  EXPECT_TRUE(has_values(x.grad(), {3, 4}));
  EXPECT_FALSE(x.to(DType::i32).requires_grad());
}

TEST_P(Autograd, MisuseIsNamed) {
  const Tensor x = values({1, 2}).requires_grad_();
  EXPECT_REFUSED((x * 2).backward(), "[2]", "sum()");
  EXPECT_REFUSED((x * 2).backward(values({1})), "[2]", "[1]");
  EXPECT_REFUSED(x.detach().sum().backward(), "does not require");
  EXPECT_REFUSED((x * 2).requires_grad_(false), "leaf");
  EXPECT_REFUSED(x.add_(1), "add_", "NoGrad");
  EXPECT_REFUSED(x.set_grad(values({1})), "[2]", "[1]");
  EXPECT_TRUE(has_values(x, {1, 2}));
}

TEST_P(Autograd, AGraphIsFreedUnlessRetained) {
  const Tensor x = values({3}).requires_grad_(), view = x.view({1, 1}), y = square(view);
  y.backward({}, {.retain_graph = true});
  y.backward();
  EXPECT_REFUSED(y.backward(), "square", "retain_graph");
  square(view).backward();  // A view saves nothing, so it serves again.
  EXPECT_TRUE(has_values(x.grad(), {18}));
}

TEST_P(Autograd, AChangedSavedTensorIsAnError) {
  const Tensor w = values({1, 2}).requires_grad_();
  const std::function<void(const Tensor&)> writes[] = {
      [](const Tensor& x) { x += 1; }, [](const Tensor& x) { x[0].fill_(0); },
      [](const Tensor& x) { x.detach().copy_(x * 2); }, [](const Tensor& x) { x.index_put_({tensor({0})}, 1); },
      [](const Tensor& x) { x.mutable_data<float>(); }};
  for (const auto& write : writes) {
    const Tensor x = values({3, 4}), product = (w * x).sum(), total = (w + x).sum();
    write(x);
    EXPECT_REFUSED(product.backward(), "mul", "in place");
    EXPECT_NO_THROW(total.backward());
  }
  const Tensor rows = tensor({0}, here(DType::i64)), picked = w[rows];
  rows += 1;
  EXPECT_REFUSED(picked.backward(), "index", "in place");
}

TEST_P(Autograd, WritesThatWouldSplitAHistoryAreRefused) {
  const Tensor w = values({1, 2}).requires_grad_(), y = w * 2, buffer = zeros({2}, here());
  EXPECT_REFUSED(y[0].mul_(3), "view", "index_put_");
  EXPECT_REFUSED(buffer[0].copy_(w[0]), "view");
  {
    const Tensor view = y[0];
    EXPECT_REFUSED(y.mul_(3), "has views");
    const Tensor unrecorded = [&] {
      const NoGrad no_grad;
      return y[0];
    }();
    EXPECT_REFUSED(unrecorded.zero_(), "view");
  }
  y.mul_(3);
  buffer.index_put_({1}, y[0]);
  buffer.sum().backward();
  EXPECT_TRUE(has_values(w.grad(), {6, 0}));
}

TEST_P(Autograd, HooksRunOnceAsSoonAsAGradientIsComplete) {
  const Tensor early = values({2}).requires_grad_(), late = values({3}).requires_grad_();
  std::vector<double> seen;
  HookHandle handle = on_grad_ready(late, [&](const Tensor& leaf) {
    EXPECT_FALSE(early.grad().defined());
    seen.push_back(leaf.grad().item<double>());
  });
  (square(early) * late + late).backward();
  handle.reset();
  late.backward();
  EXPECT_EQ(seen, std::vector{5.0});
}

TEST_P(Autograd, GradOfChosenInputsLeavesTheRestAlone) {
  const Tensor w = values({2}).requires_grad_(), x = values({3}).requires_grad_(),
               unused = values({0}).requires_grad_();
  const Tensor h = square(x), y = linear(h * h, w.view({1, 1}));
  const auto grads = grad({y}, {h, unused}, {.allow_unused = true});
  EXPECT_TRUE(has_values(grads[0], {36}));
  EXPECT_FALSE(grads[1].defined() || w.grad().defined() || x.grad().defined());
  h.backward();  // The part below `h` was not freed.
  EXPECT_TRUE(has_values(x.grad(), {6}));
  EXPECT_TRUE(has_values(grad({x * 2, x}, {x}, {.grad_outputs = {values({5}), values({1})}})[0], {11}));
  EXPECT_REFUSED(grad({x * 2}, {x, unused}), "input 1", "allow_unused");
  EXPECT_REFUSED(grad({x * 2}, {x.detach()}), "input 0");
}

TEST_P(Autograd, UsersDefineFunctions) {
  using Tensors = Function::Tensors;
  // Its rule runs a backward pass of its own.
  const Function recomputed = {"recomputed",
                               [](const Tensors& in, Tensors& saved) {
                                 return saved = in, Tensors{pow(in[0], 3), in[0]};
                               },
                               [](const Tensors& grads, const Tensors& saved) {
                                 const GradMode recording(true);
                                 const Tensor x = saved[0].detach().requires_grad_();
                                 backward({pow(x, 3), x}, grads);
                                 return Tensors{x.grad()};
                               }};
  const Tensor x = values({2}).requires_grad_();
  (recomputed({x})[0] * 10).backward();
  EXPECT_TRUE(has_values(x.grad(), {120}));
  EXPECT_TRUE(x.is_leaf());

  const auto identity = [](const Tensors& in, Tensors& /*saved*/) { return in; };
  const Function silent = {"silent", identity, [](const Tensors&, const Tensors&) { return Tensors(); }};
  EXPECT_REFUSED(silent({x})[0].backward(), "silent", "0 gradients");
  const Function bent = {"bent", identity,
                         [](const Tensors& grads, const Tensors&) { return Tensors{grads[0].sum()}; }};
  EXPECT_REFUSED(bent({x})[0].backward(), "bent", "shape []");
}

TEST(AutogradOnTheHost, LongGraphsNeedNoDeepStack) {
  const Tensor x = scalar(0.0).requires_grad_();
  for (const bool walks : {true, false}) {
    Tensor y = x;
    for (int i = 0; i < 100'000; ++i) y = y + x;
    if (walks) y.backward();
  }
  EXPECT_TRUE(has_values(x.grad(), {100'001}, {0, 0}));
}

TEST(AutogradOnTheHost, NoGradIsPerThreadAndThreadsMayShareALeaf) {
  const Tensor w = ones({3}, {.requires_grad = true});
  const NoGrad no_grad;
  EXPECT_FALSE((w * 2).requires_grad());
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int step = 0; step < 200; ++step) (w * 2).sum().backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(has_values(w.grad(), {1600, 1600, 1600}));
}

}  // namespace
}  // namespace sheaf::test
