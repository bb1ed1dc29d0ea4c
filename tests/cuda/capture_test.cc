#include <sheaf/gpu.h>
#include <sheaf/sheaf.h>

#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using Step = std::function<void(TensorDict&)>;
/// Gives either the function itself or its CapturedStep.
using Wrap = std::function<Step(Step)>;

class Capture : public OnGpu {
 protected:
  /// Runs `scenario` plainly and captured, and expects the same bits. Returns how many calls were replays.
  static std::int64_t expect_same(const std::function<Tensor(const Wrap&)>& scenario) {
    manual_seed(1);
    const Tensor plain = scenario([](Step step) { return step; });
    std::vector<std::shared_ptr<CapturedStep>> steps;
    manual_seed(1);
    const Tensor captured = scenario([&](const Step& step) -> Step {
      return std::ref(*steps.emplace_back(std::make_shared<CapturedStep>(device(), step)));
    });
    EXPECT_TRUE(all(isfinite(plain)).item<bool>());
    EXPECT_TRUE(is_close(captured, plain, {0, 0}));
    std::int64_t replays = 0;
    for (const auto& step : steps) replays += step->replays();
    return replays;
  }

  static TensorDict call(const Step& step, TensorDict td = {}) {
    step(td);
    return td;
  }

  static nn::Sequential network() {
    nn::Sequential made(nn::Linear(3, 8), nn::Tanh(), nn::Dropout(0.25), nn::Linear(8, 2));
    made.to(device());
    return made;
  }

  static Tensor loss_of(const nn::Sequential& model) {
    return square(model(randn({4, 3}, {.device = device()})).as<Tensor>()).mean();
  }

  static Tensor joined(std::vector<Tensor> tensors, const nn::Module& model) {
    for (const Tensor& parameter : model.parameters()) tensors.push_back(parameter);
    for (Tensor& x : tensors) x = x.detach().reshape({-1});
    return cat(tensors);
  }

  /// What one of a few calls throws.
  static void repeat(const Step& function, const TensorDict& td = {}) {
    CapturedStep step(device(), function);
    for (int i = 0; i < 5; ++i) step(TensorDict(td));
  }
};

TEST_F(Capture, FiftyReplaysEqualFiftyEagerSteps) {
  const auto scenario = [](const Wrap& wrap) {
    const nn::Sequential model = network();
    optim::Adam adam(model.parameters());
    const Tensor buffer = zeros({64, 3}, here()), filled = zeros({}, here(DType::i64));
    const Step step = wrap([&](TensorDict& td) {
      buffer.index_put_({filled.view({1})}, td["row"]);
      const auto [loc, scale] = nn::NormalParamExtractor()(model(buffer[randint(filled.add_(1), {4})]));
      const Tensor loss = square(dist::Normal(loc, scale).rsample() - 1).mean();
      adam.zero_grad();
      loss.backward();
      nn::clip_grad_norm_(model.parameters(), 0.5);
      adam.step();
      td.set("loss", loss);
    });
    std::vector<Tensor> seen;
    for (int i = 0; i < 52; ++i) {
      adam.set_lr(0.1 / (i + 1));
      seen.push_back(call(step, {{"row", randn({3}, {.device = device()})}})["loss"]);
    }
    EXPECT_EQ(adam.state_dict()["0/0/step"].item<int>(), 52);
    return joined(seen, model);
  };
  EXPECT_EQ(expect_same(scenario), 50);
}

TEST_F(Capture, TwoGraphsShareParametersAndGradients) {
  // Gradients add up over three calls, and are cleared outside both graphs.
  const auto scenario = [](const Wrap& wrap) {
    const nn::Sequential model = network();
    optim::SGD sgd(model.parameters(), {.lr = 0.1, .momentum = 0.9, .dampening = 0.5});
    const Step add_gradients = wrap([&](TensorDict&) { loss_of(model).backward(); });
    const Step descend = wrap([&](TensorDict&) { sgd.step(); });
    for (int i = 1; i <= 12; ++i) {
      call(add_gradients);
      if (i % 3 != 0) continue;
      call(descend);
      sgd.zero_grad();
      sgd.set_lr(0.1 / i);
    }
    return joined({}, model);
  };
  EXPECT_EQ(expect_same(scenario), (12 - 2) + (4 - 1));
}

TEST_F(Capture, FollowsChangesToTheModelAndTheOptimizer) {
  const auto scenario = [](const Wrap& wrap) {
    nn::Sequential model = network();
    optim::Adam adam(model.parameters(), {.lr = 0.1});
    const TensorDict fresh = adam.state_dict();
    const Step step = wrap([&](TensorDict& td) {
      adam.zero_grad();
      td.set("loss", loss_of(model))["loss"].backward();
      adam.step();
    });
    std::vector<Tensor> seen;
    const auto train = [&] {
      for (int i = 0; i < 4; ++i) seen.push_back(call(step)["loss"].to(DType::f32));
    };
    train();
    model.eval();
    train();
    model.train();
    model.at<nn::Linear>(0).requires_grad_(false);
    train();
    adam.load_state_dict(fresh);
    train();
    {
      // While this is held, a plain backward pass moves the gradient to other memory.
      const Tensor held = model.parameters().back().grad();
      adam.zero_grad();
      loss_of(model).backward();
      train();
      seen.push_back(model.parameters().back().grad().clone());
    }
    model = network();
    adam = optim::Adam(model.at<nn::Linear>(0).parameters());
    train();
    adam.add_param_group(model.at<nn::Linear>(3).parameters(), {});
    train();
    return joined(seen, model);
  };
  EXPECT_GE(expect_same(scenario), 7 * 2);
}

TEST_F(Capture, FollowsTensorsThatAreReplacedOrOnTheHost) {
  const auto scenario = [](const Wrap& wrap) {
    Tensor offset = ones({2}, here());
    const Tensor factor = scalar(2.F);
    const Step step = wrap([&](TensorDict& td) { td.set("y", offset * factor); });
    std::vector<Tensor> seen;
    for (int i = 0; i < 9; ++i) {
      if (i == 3) offset = full({2}, 5, here());
      if (i == 6) factor.fill_(7);
      seen.push_back(call(step)["y"]);
    }
    return cat(seen);
  };
  EXPECT_EQ(expect_same(scenario), 6);
}

TEST_F(Capture, EachFormOfInputHasItsOwnGraph) {
  const auto scenario = [](const Wrap& wrap) {
    const Step step =
        wrap([](TensorDict& td) { td.set("y", (td["next/x"] * td.get("settings")[0] / 3).sum().to(DType::f32)); });
    std::vector<Tensor> seen;
    const auto run = [&](int rows, DType dtype, double factor) {
      const Tensor x = rand({rows}, {dtype, device()});
      seen.push_back(call(step, {{"next/x", x}, {"settings", List::of(factor)}})["y"]);
    };
    for (int i = 0; i < 3; ++i) {
      run(2, DType::f32, 1);
      run(3, DType::f32, 1);
      run(2, DType::f16, 1);
      run(2, DType::f32, 5);
    }
    return stack(seen);
  };
  EXPECT_EQ(expect_same(scenario), 4 * 2);
}

TEST_F(Capture, KeepsOnlyAFewGraphsAndGivesTheirMemoryBack) {
  const std::size_t before = bytes_in_use();
  {
    CapturedStep step(device(), [](TensorDict& td) { td.set("y", exp(td["x"] * td.get("k")).sum()); });
    std::vector<std::size_t> used;
    for (int i = 0; i < 40; ++i) {
      step({{"x", zeros({1000}, here())}, {"k", i / 2}});
      used.push_back(bytes_in_use());
    }
    EXPECT_EQ(step.replays(), 20);
    EXPECT_EQ(used[39], used[19]);
  }
  EXPECT_EQ(bytes_in_use(), before);
}

TEST_F(Capture, ChangesTheTensorDictAsTheFunctionDoes) {
  CapturedStep step(device(), [](TensorDict& td) {
    td["count"].add_(1);
    td.set("out/double", td.pop("x").as<Tensor>() * 2).set("note", "done").rename_key_("old", "new");
  });
  const Tensor count = zeros({2, 2}).t(), old = ones({2}, here());
  std::vector<Tensor> doubles;
  for (int i = 1; i <= 4; ++i) {
    const TensorDict td = step(TensorDict({{"count", count}, {"x", full({2}, i)}, {"old", old}}, {2}));
    EXPECT_TRUE(td["count"].is_same(count) && td["new"].is_same(old) && !td.contains("x"));
    EXPECT_EQ(td.get("note"), "done");
    EXPECT_EQ(td.batch_size(), Shape{2});
    doubles.push_back(td["out/double"]);
  }
  EXPECT_EQ(step.replays(), 3);
  EXPECT_TRUE(has_values(count, {4, 4, 4, 4}));
  EXPECT_TRUE(has_values(cat(doubles), {2, 2, 4, 4, 6, 6, 8, 8}));
}

TEST_F(Capture, AReplayRaisesTheVersionsOfWhatItWrites) {
  const Tensor written = ones({2}, here()), read = ones({2}, here()), leaf = ones({2}, here()).requires_grad_();
  CapturedStep step(device(), [&](TensorDict&) { written.add_(read); });
  for (int i = 0; i < 3; ++i) step();
  const Tensor spoiled = (leaf * written).sum(), intact = (leaf * read).sum();
  step();
  EXPECT_EQ(step.replays(), 3);
  EXPECT_REFUSED(spoiled.backward(), "changed in place");
  EXPECT_NO_THROW(intact.backward());
}

TEST_F(Capture, NestsAndRunsOnAGuardsStream) {
  const Tensor x = ones({1}, here());
  CapturedStep inner(device(), [&](TensorDict&) { x.mul_(2); }), outer(device(), [&](TensorDict&td) { inner(td); });
  for (int i = 0; i < 4; ++i) {
    x.add_(1);
    const gpu::StreamGuard guard(device(), nullptr);
    outer();
  }
  EXPECT_TRUE(has_values(x, {46}));
  EXPECT_EQ(outer.replays(), 3);
}

TEST_F(Capture, AFaultInAReplayIsThrownAtTheNextWait) {
  const Tensor high = full({}, 5, here(DType::i32));
  CapturedStep step(device(), [&](TensorDict&) { randint(high, {3}); });
  for (int i = 0; i < 3; ++i) step();
  synchronize(device());
  high.zero_();
  step();
  EXPECT_REFUSED(synchronize(device()), "randint: high must be at least 1");
}

TEST_F(Capture, AFaultOutlastsTheMakingOfTheGraph) {
  // The first product of its kind with a ReLU, for which the back end makes a trial and waits.
  const Tensor x = ones({2, 2}, here(DType::f16)), rows = zeros({2}, here(DType::i64));
  CapturedStep step(device(), [&](TensorDict& td) { td.set("y", relu(matmul(x[rows].t(), x.t()))); });
  step();
  rows.fill_(99);
  step();
  EXPECT_REFUSED(synchronize(device()), "index 99");
}

TEST_F(Capture, EachProductKeepsItsOwnPrecision) {
  expect_same([](const Wrap& wrap) {
    const Tensor x = randn({16, 16}, {.device = device()});
    const Step step = wrap([&](TensorDict& td) {
      gpu::set_allow_tf32(true);
      const Tensor rough = tanh(matmul(x, x));
      gpu::set_allow_tf32(false);
      td.set("y", matmul(rough, x));
    });
    for (int i = 0; i < 3; ++i) call(step);
    return call(step)["y"];
  });
}

TEST_F(Capture, AnExceptionLeavesWhatAPlainCallWould) {
  const Tensor before = zeros({}, here()), after = zeros({}, here());
  int calls = 0;
  CapturedStep step(device(), [&](TensorDict&) {
    before.add_(1);
    if (++calls == 2) throw std::out_of_range("mine");
    after.add_(1);
  });
  step();
  EXPECT_THROW(step(), std::out_of_range);
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(step.replays(), 2);
  EXPECT_TRUE(has_values(stack({before, after}), {5, 4}));
}

TEST_F(Capture, RefusesWhatNeedsTheHost) {
  const Tensor x = ones({2}, here()), pinned = ones({2}).pin_memory();
  EXPECT_REFUSED(repeat([&](TensorDict&) { x.sum().item<float>(); }), "copy to the host", "outside the capture");
  EXPECT_REFUSED(repeat([&](TensorDict&) { x[tensor({1})]; }), "copy to a GPU");
  EXPECT_REFUSED(repeat([&](TensorDict&) { x.copy_(pinned, {.non_blocking = true}); }), "copy to a GPU");
  EXPECT_REFUSED(repeat([&](TensorDict&) { ones({2}).pin_memory(); }), "pin_memory");
  EXPECT_REFUSED(repeat([&](TensorDict&) { x[x > 0]; }), "nonzero");
  EXPECT_REFUSED(repeat([&](TensorDict&) { Timer(device()).seconds(); }), "Timer");
  EXPECT_REFUSED(repeat([&](TensorDict&) { gpu::Event(device()).record(); }), "Event");
  EXPECT_REFUSED(repeat([&](TensorDict&) { const gpu::StreamGuard guard(device(), nullptr); }), "StreamGuard");
  EXPECT_TRUE(has_values(x + 1, {2, 2}));
}

TEST_F(Capture, RefusesWhatAReplayWouldGetWrong) {
  Tensor state = ones({2}, here());
  const Tensor on_host = zeros({});
  float outside = 1;
  const Tensor borrowed = from_blob(&outside, {});
  EXPECT_REFUSED(repeat([&](TensorDict&) { state = state + 1; }), "replaces a tensor of shape [2]", "copy_");
  EXPECT_TRUE(has_values(state, {3, 3}));
  EXPECT_REFUSED(repeat([&](TensorDict&) { on_host.add_(1); }), "changes a tensor", "cpu:0");
  EXPECT_REFUSED(repeat([&](TensorDict&) { state.mul_(rand({})); }), "generator on cpu:0");
  EXPECT_REFUSED(repeat([&](TensorDict&) { state.mul_(borrowed); }), "borrowed memory on cpu:0");
  EXPECT_REFUSED(repeat([&](TensorDict&) { state.add_(1); }, {{"x", state}}), "another way");
  EXPECT_REFUSED(repeat([&](TensorDict& td) { td["a"].add_(1); }, {{"a", state}, {"b", state[0]}}), "another way");
  EXPECT_NO_THROW(repeat([&](TensorDict& td) { td["a"].add_(td["b"]); }, {{"a", state[1]}, {"b", state[0]}}));

  const nn::Sequential model = network();
  optim::Adam adam(model.parameters());
  loss_of(model).backward();
  adam.step();
  EXPECT_REFUSED(repeat([&](TensorDict&) { adam.set_lr(0.5); }), "set_lr", "between");
  EXPECT_REFUSED(repeat([](TensorDict&) {}, {{"x", loss_of(model)}}), "requires a gradient");
  const parallel::DataParallel replicas(model, {device()});
  EXPECT_REFUSED(repeat([&](TensorDict&) { replicas(ones({2, 3}, here())); }), "DataParallel", "captured");
  if (gpu::device_count() < 2) return;
  EXPECT_REFUSED(repeat([](TensorDict&) { ones({1}, {.device = "cuda:0"}); }), "uses cuda:0");
}

TEST_F(Capture, RefusesAReplacedTensorThatSomethingStillHolds) {
  const Tensor weight = full({1}, 2.0, here()).requires_grad_();
  Tensor state, previous;
  const std::vector<Step> doublings = {[&](TensorDict& td) { td.set("old", std::exchange(state, state * 2)); },
                                       [&](TensorDict&) { previous = std::exchange(state, state * 2); },
                                       [&](TensorDict&) { state = state * weight; }};
  for (const Step& doubling : doublings) {
    state = ones({1}, here());
    CapturedStep step(device(), doubling);
    for (int call = 0; call < 4; ++call) step();
    EXPECT_TRUE(has_values(state, {16}));
    EXPECT_REFUSED(step(), "replaces a tensor of shape [1]", "copy_");
  }
}

TEST_F(Capture, RefusesALoanFromInsideAndAnAliasAtTheFirstCall) {
  const Tensor state = ones({2}, here());
  float outside = 1;
  EXPECT_REFUSED(repeat([&](TensorDict&) { state.mul_(from_blob(&outside, {})); }), "borrowed memory on cpu:0");
  CapturedStep step(device(), [&](TensorDict& td) { td.set("y", state.add_(1) + td["x"]); });
  EXPECT_REFUSED(step({{"x", state}}), "another way");
}

TEST_F(Capture, FollowsATensorThatComesToRequireAGradient) {
  expect_same([](const Wrap& wrap) {
    const Tensor late = ones({2}, here()), weight = full({2}, 3.0, here()).requires_grad_();
    const Step step = wrap([&](TensorDict&) { (late * weight).sum().backward(); });
    for (int i = 0; i < 10; ++i) {
      if (i == 5) late.requires_grad_();
      call(step);
    }
    return cat({late.grad(), weight.grad()});
  });
}

TEST_F(Capture, FollowsLeavesThatItsJobsDoNotShow) {
  expect_same([](const Wrap& wrap) {
    // Two leaves on one storage change places, so that as many as before require a gradient.
    const Tensor flat = ones({4}, here()), weight = full({2}, 3.0, here()).requires_grad_();
    const Tensor used = flat[Slice(0, 2)].requires_grad_().requires_grad_(false),
                 other = flat[Slice(2, 4)].requires_grad_();
    const Step step = wrap([&](TensorDict&) { (used * weight).sum().backward(); });
    for (int i = 0; i < 10; ++i) {
      if (i == 5) used.requires_grad_(), other.requires_grad_(false);
      call(step);
    }
    return cat({used.grad(), weight.grad()});
  });
  expect_same([](const Wrap& wrap) {
    // The old weights outlive their layer, in a state dict.
    nn::Linear layer(2, 2, {.device = device()});
    const TensorDict old = layer.state_dict();
    const Step act = wrap([&](TensorDict& td) {
      const NoGrad no_grad;
      td.set("y", layer(ones({2}, here())));
    });
    std::vector<Tensor> seen;
    for (int i = 0; i < 8; ++i) {
      if (i == 4) layer = nn::Linear(2, 2, {.device = device()});
      seen.push_back(call(act)["y"]);
    }
    return cat(seen);
  });
}

TEST_F(Capture, FollowsTensorsOfWhichItUsesOnlyTheSize) {
  expect_same([](const Wrap& wrap) {
    Tensor memory = empty({0}, here()), model = ones({2}, here());
    const Step joins = wrap([&](TensorDict& td) { td.set("y", cat({memory, ones({1}, here())}).sum()); });
    const Step counts = wrap([&](TensorDict& td) { td.set("y", ones_like(model).sum()); });
    std::vector<Tensor> seen;
    for (int i = 0; i < 8; ++i) {
      if (i == 4) memory = ones({3}, here()), model = ones({5}, here());
      seen.insert(seen.end(), {call(joins)["y"], call(counts)["y"]});
    }
    return stack(seen);
  });
}

TEST_F(Capture, ReplaysAFunctionThatKeepsALeafOfItsOwn) {
  Tensor kept;
  CapturedStep step(device(), [&](TensorDict& td) {
    kept = td["x"].detach().requires_grad_();
    td.set("slope", grad({square(kept).sum()}, {kept})[0]);
  });
  for (int i = 1; i <= 4; ++i) EXPECT_TRUE(has_values(step({{"x", full({1}, i, here())}})["slope"], {2.0 * i}));
  EXPECT_EQ(step.replays(), 3);
}

TEST_F(Capture, RefusesAGradientThatMovesAtEveryCall) {
  const Tensor leaf = ones({2}, here()).requires_grad_(), total = zeros({2}, here());
  std::vector<Tensor> kept;
  leaf.sum().backward();
  const auto step = [&](TensorDict&) {
    total.add_(kept.emplace_back(leaf.grad()));
    leaf.set_grad({});
    leaf.sum().backward();
  };
  EXPECT_REFUSED(repeat(step), "uses a gradient", "clone()");
}

TEST_F(Capture, IsRefusedInsideAReplica) {
  CapturedStep step(device(), [](TensorDict&) {});
  const auto body = [&](const Tensor& x) {
    step();
    return x;
  };
  EXPECT_REFUSED(parallel::DataParallel(body, {device()})(ones({2}, here())), "inside a DataParallel");
}

TEST_F(Capture, AProfilerSeesAReplayAsOneLaunch) {
  const Tensor x = ones({2}, here());
  CapturedStep step(device(), [&](TensorDict&) { x.neg_().neg_(); });
  const Profiler profiler;
  for (int i = 0; i < 4; ++i) step();
  ASSERT_EQ(profiler.rows().size(), 2);
  for (const Profiler::Row& row : profiler.rows()) EXPECT_EQ(row.launches, row.op == "CapturedStep" ? 3 : 2) << row.op;
}

}  // namespace
}  // namespace sheaf::test
