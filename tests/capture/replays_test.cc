// A replay agrees with plain calls, or is refused.

#include "tests/capture/replayed.h"

namespace sheaf::test {
namespace {

using Tensors = std::vector<Tensor>;

SHEAF_SUITE_ON_EACH_BACK_END(Replays);

/// What one of a few calls throws.
void repeat(Device device, const Step& function, const CaptureOptions& options = {.replay_on_cpu = true}) {
  CapturedStep step(device, function, options);
  for (int i = 0; i < 6; ++i) step();
}

TEST_P(Replays, TrainAsPlainCallsDo) {
  const auto scenario = [](const Wrap& wrap) {
    const nn::Sequential model(nn::Linear(3, 8), nn::Tanh(), nn::Dropout(0.25), nn::LayerNorm(8), nn::Linear(8, 2));
    model.to(device());
    optim::Adam adam(model.parameters());
    const Tensor buffer = zeros({64, 3}, here()), filled = zeros({}, here(DType::i64));
    const Step step = wrap([&](TensorDict& td) {
      buffer.index_put_({filled.view({1})}, td["row"]);
      const auto [loc, scale] = nn::NormalParamExtractor()(model(buffer[randint(filled.add_(1), {4})]));
      const Tensor loss = square(dist::Normal(loc, scale).rsample() - scalar(1.5F)).mean();
      adam.zero_grad();
      loss.backward();
      nn::clip_grad_norm_(model.parameters(), 0.5);
      adam.step();
      td.set("loss", loss);
    });
    Tensors seen = model.parameters();
    for (int i = 0; i < 12; ++i) {
      adam.set_lr(0.1 / (i + 1));
      if (i == 7) model.eval();
      seen.push_back(call(step, {{"row", randn({3}, {.device = device()})}})["loss"]);
    }
    return seen;
  };
  const auto steps = expect_same(device(), scenario);
  EXPECT_EQ(steps[0]->replays(), 12 - 3);
  EXPECT_LT(steps[0]->plan().launches, steps[0]->plan().ops);
}

TEST_P(Replays, FollowAParameterThatJoinsTheOptimizer) {
  expect_same(device(), [](const Wrap& wrap) {
    const Tensor a = ones({}, here()).requires_grad_(), b = ones({}, here()).requires_grad_();
    optim::SGD sgd({a}, {.lr = 0.1});
    const Step step = wrap([&](TensorDict&) { sgd.zero_grad(), (a + b).backward(); });
    for (int i = 0; i < 10; ++i) {
      if (i == 5) sgd.add_param_group({b}, {.lr = 0.1});
      call(step);
      sgd.step();
    }
    EXPECT_TRUE(has_values(b.grad(), {1}));
    return Tensors{a, b};
  });
}

TEST_P(Replays, RefuseTensorsThatChangePlaces) {
  Tensor a = zeros({}, here()), b = zeros({}, here());
  CapturedStep step(device(), [&](TensorDict&) { b.copy_(a + 1), std::swap(a, b); }, {.replay_on_cpu = true});
  for (int i = 1; i <= 4; ++i) EXPECT_TRUE((step(), has_values(a, {1.0 * i})));
  EXPECT_REFUSED(step(), "std::swap", "copy_");
}

TEST_P(Replays, RefuseAnInputThatIsKeptForTheNextCall) {
  Tensor previous;
  const auto difference = [&](TensorDict& td) {
    td.set("d", previous.defined() ? td["x"] - previous : td["x"] * 0);
    previous = td["x"];
  };
  CapturedStep step(device(), difference, {.replay_on_cpu = true});
  const auto go_on = [&] {
    for (int i = 0; i < 6; ++i)
      EXPECT_TRUE(has_values(step({{"x", full({}, i * i, here())}})["d"], {i > 0 ? 2.0 * i - 1 : 0}));
  };
  EXPECT_REFUSED(go_on(), "replaces a tensor", "copy_");
}

TEST_P(Replays, RefuseAGradientThroughAHistoryThatTheyLeaveOut) {
  const Tensor p = ones({}, here()).requires_grad_(), total = zeros({}, here());
  CapturedStep step(device(), [&](TensorDict&) { total.add_(p); }, {.replay_on_cpu = true});
  for (int i = 0; i < 8; ++i) step();
  EXPECT_TRUE(has_values(total, {8}));
  EXPECT_EQ(step.replays(), 7);
  EXPECT_REFUSED(total.backward(), "CapturedStep", "keep no history");
}

TEST_P(Replays, WaitForACopyToTheHost) {
  const Tensor a = exp(zeros({3}, here()));
  CapturedStep step(device(), [&](TensorDict& td) { td.set("y", (a * 2).to(Device(), {.non_blocking = true})); });
  const Tensor y = step()["y"];
  synchronize(device());
  EXPECT_TRUE(has_values(y, {2, 2, 2}));
}

TEST_P(Replays, ServeHeadsThatTakeTurnsAfterAConversion) {
  expect_same(device(), [](const Wrap& wrap) {
    const nn::Linear first(2, 1, {.device = device()}), second(2, 1, {.device = device()});
    const nn::Sequential both(first, second);
    optim::Adam adam(both.parameters());
    const Step step = wrap([&](TensorDict& td) {
      const nn::Linear& head = td.get("head") == 0 ? first : second;
      head(ones({2}, head.weight.options())).sum().backward();
      adam.step();
      adam.zero_grad();
    });
    for (int i = 0; i < 16; ++i) {
      if (i == 8) both.to(DType::f64);
      call(step, {{"head", i % 2}});
    }
    return both.parameters();
  });
}

TEST_P(Replays, RefuseWhatNeedsTheHost) {
  const Tensor x = ones({2}, here());
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { x.sum().item<float>(); }), "host", "outside the capture");
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { x.add_(tensor({1.F, 2.F}, here())); }), "outside the capture");
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { x.index_put_({x > 0}, x[0]); }), "where()", "masked_fill()");
  if (device().is_cuda()) return;
  float outside = 1;
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { x.mul_(from_blob(&outside, {})); }), "borrows memory");
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { x.to("cpu:1"); }), "another device");
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { *x.mutable_data<float>() += 1; }), "on the host");
}

TEST_P(Replays, FollowBorrowedMemory) {
  const Tensor owner = zeros({2}, here()), borrowed = from_dlpack(to_dlpack(owner));
  CapturedStep step(device(), [&](TensorDict& td) { td.set("y", borrowed * 2 + 1); }, {.replay_on_cpu = true});
  for (int i = 0; i < 5; ++i) EXPECT_TRUE((owner.fill_(i), has_values(step()["y"], {2.0 * i + 1, 2.0 * i + 1})));
  EXPECT_EQ(step.replays(), 4);
}

TEST(CpuReplay, ThatIsRefusedHasDoneAllBeforeAndNothingAfter) {
  const Tensor before = zeros({2}), after = zeros({2}), table = ones({3}), leaf = ones({2}).requires_grad_();
  const auto function = [&](TensorDict& td) {
    const Tensor next = after + 1;
    before.add_(1);
    table[td["at"]];
    after.copy_(next);
  };
  CapturedStep step(Device(), function, {.replay_on_cpu = true});
  for (int i = 0; i < 3; ++i) step({{"at", tensor({i})}});
  const Tensor spoiled = (leaf * before).sum();
  EXPECT_REFUSED(step({{"at", tensor({3})}}), "index 3 is out of range");
  EXPECT_TRUE(has_values(cat({before, after}), {4, 4, 3, 3}));
  EXPECT_REFUSED(spoiled.backward(), "changed in place");
}

TEST_P(Replays, VerifyNamesWhereTheFunctionLeavesItsRecording) {
  const Tensor x = ones({3}, here()), other = ones({3}, here());
  const auto changing = [&](const std::function<Tensor(bool)>& function) {
    int calls = 0;
    repeat(device(), [&](TensorDict& td) { td.set("y", function(++calls > 4)); }, {.verify = true});
    EXPECT_EQ(calls, 6);
  };
  changing([&](bool) { return x * 2 + randn_like(x); });
  EXPECT_REFUSED(changing([&](bool late) { return x * (late ? 3 : 2); }), "at op 1, mul takes 3 where it took 2");
  EXPECT_REFUSED(changing([&](bool late) { return late ? exp(-x) : -x; }), "runs exp where it ran nothing");
  EXPECT_REFUSED(changing([&](bool late) { return -(late ? other : x); }), "neg uses other memory");
  EXPECT_REFUSED(changing([&](bool late) { return -x[Slice(0, late ? 1 : 2)]; }), "other sizes");
  EXPECT_REFUSED(changing([&](bool late) { return randint(late ? 5 : 4, {2}, {.device = device()}); }),
                 "randint takes");
  EXPECT_REFUSED(changing([&](bool late) { return argsort(x, 0, {.descending = late}); }), "sort takes");
}

TEST_P(Replays, VerifyPassesATrainingStep) {
  const nn::Sequential model(nn::Linear(3, 4), nn::ReLU(), nn::Linear(4, 2), nn::NormalParamExtractor());
  model.to(device());
  optim::Adam adam(model.parameters());
  const auto learn = [&](TensorDict&) {
    const auto [loc, scale] = model(randn({5, 3}, {.device = device()})).unpack<Tensor, Tensor>();
    adam.zero_grad();
    dist::Normal(loc, scale).rsample().mean().backward();
    nn::clip_grad_norm_(model.parameters(), 1);
    adam.step();
  };
  repeat(device(), learn, {.verify = true});
  EXPECT_EQ(adam.state_dict()["0/0/step"].item<int>(), 6);
  EXPECT_REFUSED(repeat(device(), [&](TensorDict&) { adam.set_lr(0.5); }), "set_lr");
}

}  // namespace
}  // namespace sheaf::test
