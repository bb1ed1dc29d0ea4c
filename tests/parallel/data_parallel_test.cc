#include <atomic>
#include <thread>

#include "tests/parallel/devices.h"
#include "tests/support/multimodal.h"
#include "tests/support/properties.h"

namespace sheaf::test {
namespace {

using parallel::DataParallel;

SHEAF_SUITE_ON_EACH_BACK_END(Replicas);

/// A weight and a buffer, with any function of them as the forward pass.
struct Custom : nn::Module {
  using Body = std::function<Value(const Custom&, const Tensor&)>;

  Custom(Device device, Body function) : body(std::move(function)) { to(device); }
  void members(nn::Members& member) override {
    member("weight", weight);
    member("tied", tied);
    member("spare", spare);
    member("offset", offset);
  }
  Value operator()(const Tensor& x) const { return body(*this, x); }

  nn::Parameter weight{ones({1})}, tied = weight, spare{ones({1}, {.dtype = DType::f64})};
  Tensor offset = zeros({1});
  Body body;
};

Tensor on(Device device, std::initializer_list<float> list) { return tensor(list, {.device = device}); }

TEST_P(Replicas, GradientsReachTheSourceAndUpdatesReachEveryReplica) {
  NEED_DEVICES(two, 2);
  const Custom module(two[0], [](const Custom& m, const Tensor& x) {
    return Dict{{"y", m.weight * m.tied * x + m.offset}, {"w", m.weight}};
  });
  const DataParallel replicas(module, two);
  const Tensor x = on(two[0], {1, 2, 3}).requires_grad_();
  replicas(x)["y"].as<Tensor>().sum().backward();
  EXPECT_TRUE(has_values(module.weight.grad(), {12}) && has_values(x.grad(), {1, 1, 1}));
  EXPECT_FALSE(module.spare.grad().defined());
  optim::SGD(module.parameters(), {.lr = 0.25}).step();
  module.offset += 100;
  EXPECT_EQ(replicas(x), (Dict{{"y", tensor({104, 108, 112})}, {"w", tensor({-2, -2})}}));
  module.to(DType::f64);
  EXPECT_EQ(replicas(x)["y"].as<Tensor>().dtype(), DType::f64);
  EXPECT_EQ(replicas.state_dict().keys()[0], "module.weight");
}

TEST_P(Replicas, SpareDevicesSitOut) {
  NEED_DEVICES(two, 2);
  std::atomic<int> calls = 0;
  const DataParallel replicas([&](const Tensor& x, int gain) { return ++calls, x * gain; }, two,
                              {.output_device = Device::cpu(7)});
  const Tensor y = replicas(on(two[0], {2}), 5);
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(has_values(y, {10}));
  EXPECT_EQ(y.device(), Device::cpu(7));
}

TEST_P(Replicas, TheMeanRuleWeighsShardsByTheirRows) {
  NEED_DEVICES(two, 2);
  const DataParallel replicas(Custom(two[0], [](const Custom& m, const Tensor& x) { return mean(m.weight * x); }), two,
                              {.gather_rules = {{"", parallel::rules::mean()}}});
  const Tensor loss = replicas(on(two[0], {1, 2, 6}));
  loss.backward();
  EXPECT_TRUE(has_values(loss, {3}) && has_values(replicas.module().weight.grad(), {3}));
}

TEST_P(Replicas, AParameterMayBeUsedByOneReplicaOrFrozen) {
  NEED_DEVICES(three, 3);
  const Custom module(three[0], [](const Custom& m, const Tensor& x) {
    return x.item<float>() == 5 ? (m.spare * x).to(DType::f32) : m.weight * x;
  });
  const DataParallel replicas(module, three);
  replicas(on(three[0], {1, 5, 2})).as<Tensor>().sum().backward();
  EXPECT_TRUE(has_values(module.spare.grad(), {5}) && has_values(module.weight.grad(), {3}));
  module.weight.requires_grad_(false);
  replicas(on(three[0], {5, 1})).as<Tensor>().sum().backward();
  EXPECT_TRUE(has_values(module.spare.grad(), {10}) && has_values(module.weight.grad(), {3}));
}

TEST_P(Replicas, OneBackwardPassServesSeveralCalls) {
  NEED_DEVICES(two, 2);
  const Custom module(two[0], [](const Custom& m, const Tensor& x) { return m.weight * square(x); });
  const DataParallel replicas(module, two);
  const Tensor x = on(two[0], {1, 2}), y = replicas(replicas(x)).as<Tensor>().sum();
  EXPECT_TRUE(has_values(grad({y}, {module.weight}, {.retain_graph = true})[0], {51}));
  y.backward();
  EXPECT_TRUE(has_values(module.weight.grad(), {51}));
  EXPECT_REFUSED(y.backward(), "retain_graph");

  const Tensor stale = replicas(replicas(x)).as<Tensor>().sum();
  module.weight.detach() += 1;
  EXPECT_REFUSED(stale.backward(), "in place");
}

TEST_P(Replicas, AnErrorNamesItsDeviceAndTheNextCallWorks) {
  NEED_DEVICES(two, 2);
  using Tensors = Function::Tensors;
  const Function brittle = {"brittle", [](const Tensors& in, Tensors&) { return in; },
                            [](const Tensors& grads, const Tensors&) {
                              if (grads[0].item<float>() < 0) throw std::domain_error("uphill");
                              return grads;
                            }};
  const Custom module(two[0], [&](const Custom& m, const Tensor& x) {
    if (x.item<float>() < 0) throw std::domain_error("negative");
    return brittle({m.weight * x})[0];
  });
  const DataParallel replicas(module, two);
  EXPECT_REFUSED(replicas(on(two[0], {1, -1})), "negative", to_string(two[1]));
  EXPECT_REFUSED(replicas(on(two[0], {1, 2})).as<Tensor>().backward(on(two[0], {1, -1})), "uphill", to_string(two[1]));
  replicas(on(two[0], {1, 2})).as<Tensor>().sum().backward();
  EXPECT_TRUE(has_values(module.weight.grad(), {3}));
}

TEST_P(Replicas, MisuseIsNamed) {
  NEED_DEVICES(two, 2);
  const Tensor x = on(two[0], {1, 2}), captured = on(two[0], {1});
  const Custom module(two[0], [&](const Custom&, const Tensor& shard) { return shard + captured; });
  EXPECT_REFUSED(DataParallel(module, two)(x), "buffer", to_string(two[1]));
  const Tensor leaf = on(two[0], {1}).requires_grad_();
  for (const Tensor& history : {leaf, leaf * 2}) {
    EXPECT_REFUSED(DataParallel([&](const Tensor& shard) { return shard * history.to(shard.device()); }, two)(x),
                   "comes from outside");
  }
  EXPECT_REFUSED(DataParallel(nn::Embedding(2, 1, {.device = two[0]}), two)(x.to(DType::i64)).as<Tensor>().cpu(),
                 "index 2", to_string(two[1]));
  EXPECT_REFUSED(DataParallel(module, {two[1], two[0]})(x), "\"weight\"", "first device");
  EXPECT_REFUSED(DataParallel(module, {two[0], two[0]}), "twice");
  EXPECT_REFUSED(DataParallel(module, {}), "at least one");
  EXPECT_REFUSED(DataParallel(DataParallel(nn::Tanh(), two), two)(x), "inside");
}

TEST_P(Replicas, WorkersInheritModesAndDrawTheirOwnNumbers) {
  NEED_DEVICES(two, 2);
  const Custom module(two[0], [](const Custom& m, const Tensor& x) {
    return Tuple::of(rand_like(x), is_grad_enabled(), m.is_training(), get_num_threads());
  });
  const DataParallel replicas(module, two);
  const Tensor x = on(two[0], {0, 0}), first = replicas(x)[0];
  EXPECT_FALSE(equal(first[0], first[1]));
  const Generator second_replicas = default_generator(two[1], 1);
  const Tensor state = second_replicas.get_state(), next = replicas(x)[0];
  second_replicas.set_state(state);
  EXPECT_TRUE(equal(replicas(x)[0].as<Tensor>()[1], next[1]));
  manual_seed(0);
  replicas.eval();
  const NoGrad no_grad;
  const int threads = get_num_threads();
  set_num_threads(6);
  EXPECT_EQ(replicas(x), Tuple::of(first, List::of(false, false), List::of(false, false), List::of(3, 3)));
  set_num_threads(threads);
}

TEST_P(Replicas, OnlyTheFirstDevicesChangeToABufferLasts) {
  NEED_DEVICES(two, 2);
  const Custom module(
      two[0], [](const Custom& m, const Tensor& x) { return m.weight * square(m.weight * x) + (m.offset += x); });
  const DataParallel replicas(module, two);
  const Tensor x = on(two[0], {1, 10}), first = replicas(x), second = replicas(x);
  EXPECT_TRUE(has_values(second, {3, 111}) && has_values(module.offset, {2}));
  (first + second).sum().backward();
  EXPECT_TRUE(has_values(module.weight.grad(), {606}));
}

TEST_P(Replicas, AKeyedModuleStaysKeyed) {
  NEED_DEVICES(two, 2);
  const Tensor a = on(two[0], {0, 1, 2}), b = on(two[0], {3, 4, 5});
  Multimodal model;
  const DataParallel replicas(model, two);
  EXPECT_EQ(replicas(a, b)[1], square(b));
  model.reads = {"a"};
  EXPECT_TRUE(replicas(a)[1].is_none());

  TensorDict td({{"a", a}, {"b", b}}, {3});
  EXPECT_TRUE(DataParallel(model, two, {.filter_inputs = true})(td).get("d").is_none());
  EXPECT_TRUE(has_values(nn::TensorDictSequential(replicas)(td)["d"], {6, 8, 10}));
  EXPECT_TRUE(td["a"].is_same(a));
}

TEST_P(Replicas, AllThatAKeyedModuleDoesComesBack) {
  NEED_DEVICES(two, 2);
  const auto body = nn::dispatch(
      [](TensorDict& td) {
        td["next/x"] *= 2;
        td.set("next/y", td.pop("old") + 1).set_rows("ids", td.rows("id"));
      },
      {});
  const Tensor x = on(two[0], {1, 2, 3});
  TensorDict td({{"next/x", x}, {"old", x.clone()}}, {3});
  td.set_rows("id", List::of("p", "q", "r"));
  const TensorDict expected = body(td.clone());
  EXPECT_EQ(Value(DataParallel(body, two)(td)), expected);
  EXPECT_TRUE(has_values(x, {2, 4, 6}));
}

TEST_P(Replicas, GraphsOfSeparateHeadsAndStepsStaySeparate) {
  NEED_DEVICES(two, 2);
  const auto head = [&](const char* key) {
    return nn::TensorDictModule(Custom(two[0], [](const Custom& m, const Tensor& x) { return m.weight * x; }), {"x"},
                                {key});
  };
  const nn::TensorDictModule outside = head("o");
  const DataParallel replicas(nn::TensorDictSequential{head("a"), head("v")}, two);
  TensorDict td({{"x", on(two[0], {1, 2, 3}).requires_grad_()}}, {3});

  for (int step = 0; step < 3; ++step) {
    replicas(outside(td));
    for (const char* key : {"a", "v", "o"}) td[key].sum().backward();
  }
  for (const Tensor& weight : {replicas.parameters()[0], replicas.parameters()[2], outside.parameters()[0]})
    EXPECT_TRUE(has_values(weight.grad(), {18}));

  // A result that the next call replaces is let go, with its history.
  const auto token = std::make_shared<int>();
  const Function holder = {"holder", [](const Function::Tensors& in, Function::Tensors&) { return in; },
                           [token](const Function::Tensors& grads, const Function::Tensors&) { return grads; }};
  td.set("v", holder({td["x"]})[0]);
  EXPECT_EQ(token.use_count(), 3);
  replicas(td);
  EXPECT_EQ(token.use_count(), 2);
}

TEST_P(Replicas, InputsAndResultsCanBeChangedInPlace) {
  NEED_DEVICES(two, 2);
  const Custom module(two[0], [](const Custom& m, const Tensor& x) { return m.weight * x.clamp_(-1, 1); });
  const Tensor x = on(two[0], {3, 0.5F, -3});
  for (const std::int64_t rows : {1, 3})
    (DataParallel(module, two)(x[Slice(0, rows)]).as<Tensor>() *= 2).sum().backward();
  EXPECT_TRUE(has_values(x, {3, 0.5, -3}) && has_values(module.weight.grad(), {3}));

  TensorDict td({{"x", x}, {"same", x}}, {3});
  DataParallel(nn::TensorDictModule(module, {"x"}, {"y"}), two)(td)["y"].sum().backward();
  EXPECT_TRUE(has_values(x, {1, 0.5, -1}) && has_values(module.weight.grad(), {3.5}));
}

TEST_P(Replicas, AnyNumberOfDevicesMatchesOne) {
  NEED_DEVICES(four, 4);
  check_property([&] {
    const Custom owner(four[0], {});
    const auto body = [&](const TensorDict& td) {
      return td.apply([&](const Tensor& x) { return x * owner.weight.sum() * x + owner.tied.sum(); });
    };
    struct Module : Custom {
      Module(const Custom& parts, std::function<TensorDict(const TensorDict&)> f)
          : Custom(parts), function(std::move(f)) {}
      TensorDict operator()(const TensorDict& td) const { return function(td); }
      std::function<TensorDict(const TensorDict&)> function;
    } module(owner, body);
    TensorDict input = any_tensordict({choose(1, 7)}, four[0], 1);
    input = input.set("x", any_tensor(input.batch_size(), four[0])).apply([](const Tensor& x) {
      return x.detach().requires_grad_();
    });
    const auto with_gradients = [&](const TensorDict& output) {
      std::vector<Tensor> sums, inputs = {owner.weight};
      for (const auto& [key, value] : output.items({.include_nested = true})) {
        if (!value.is<Tensor>()) continue;
        sums.push_back(sum(value));
        inputs.push_back(input[key]);
      }
      return Tuple::of(output, grad(sums, inputs));
    };
    const DataParallel replicas(module, {four.begin(), four.begin() + choose(1, 4)});
    require_equal(with_gradients(replicas(input).as<TensorDict>()), with_gradients(module(input)));
  });
}

TEST_P(Replicas, TrainingMatchesOneDeviceAndAllocatesNothingNew) {
  NEED_DEVICES(two, 2);
  const Tensor obs = randn({64, 1}, {.device = two[0]});
  const TensorDict data({{"obs", obs}, {"action", tanh(2 * obs) + 0.2 * randn_like(obs)}}, {64});
  const nn::TensorDictModule alone(
      nn::Sequential{nn::Linear(1, 8), nn::Tanh(), nn::Linear(8, 2), nn::NormalParamExtractor()}, {"obs"},
      {"loc", "scale"});
  alone.to(two[0]);
  const DataParallel shared(nn::clone(alone), two);
  const auto train = [&](const nn::KeyedModule& policy, optim::Optimizer&& optimizer) {
    std::vector<double> losses;
    std::uint64_t allocations = 0;
    for (int step = 0; step < 100; ++step) {
      if (step == 3) allocations = memory_stats(two[1]).system_allocations;
      const TensorDict batch = policy(TensorDict(data));
      const Tensor loss = -dist::Normal(batch["loc"], batch["scale"]).log_prob(batch["action"]).mean();
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      losses.push_back(loss.item<double>());
    }
    EXPECT_LT(losses.back(), losses.front() - 0.8);
    return memory_stats(two[1]).system_allocations - allocations;
  };
  EXPECT_EQ(train(alone, optim::Adam(alone.parameters(), {.lr = 0.01})), 0U);
  const std::uint64_t allocations = train(shared, optim::Adam(shared.parameters(), {.lr = 0.01}));
  // On the host, blocks that one thread makes and another frees take a while to fill that thread's cache.
  EXPECT_TRUE(two[1].is_cpu() || allocations == 0) << allocations;
  for (std::size_t i = 0; i < 4; ++i) EXPECT_TRUE(is_close(shared.parameters()[i], alone.parameters()[i], {0, 1e-4}));
}

TEST_P(Replicas, MemoryIsFlatOverManySteps) {
  NEED_DEVICES(two, 2);
  const Custom module(two[0], [](const Custom& m, const Tensor& x) {
    return Dict{{"y", m.weight * x}, {"tag", "step"}};
  });
  const DataParallel replicas(module, two);
  optim::SGD sgd(module.parameters());
  const Tensor x = on(two[0], {1, -1});
  const auto reserved_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      sgd.zero_grad();
      const Tensor loss = replicas(x)["y"].as<Tensor>().sum();
      loss.backward();
      sgd.step();
      EXPECT_EQ(loss.item<float>(), 0);
    }
    return memory_stats(two[1]).reserved_bytes;
  };
  // On the host, blocks that one thread makes and another frees first fill that thread's cache.
  const int steps = two[0].is_cpu() ? 10'000 : 300;
  const std::size_t warm = reserved_after(steps);
  EXPECT_LE(reserved_after(steps), warm + 4096);
}

TEST_P(Replicas, ThreadsMayShareOneModuleForInference) {
  NEED_DEVICES(two, 2);
  const nn::TensorDictModule policy(
      nn::Sequential{nn::Linear(3, 8), nn::Tanh(), nn::Linear(8, 2), nn::NormalParamExtractor()}, {"obs"},
      {"loc", "scale"});
  policy.to(two[0]);
  const DataParallel replicas(policy, two);
  const Tensor obs = randn({4, 3}, {.device = two[0]}), expected = policy(obs)[1];
  const auto infer = [&](const nn::KeyedModule& module) {
    const NoGrad no_grad;
    for (int call = 0; call < 50; ++call) {
      const auto [loc, scale] = module(obs).unpack<Tensor, Tensor>();
      dist::Normal(loc, scale).sample();
      EXPECT_TRUE(is_close(scale, expected));
    }
  };
  const std::jthread threads[] = {std::jthread(infer, std::cref(policy)), std::jthread(infer, std::cref(policy)),
                                  std::jthread(infer, std::cref(replicas)), std::jthread(infer, std::cref(replicas))};
}

TEST_P(Replicas, PoolRunningNormsAndKeepTheFirstsBatchNorm) {
  NEED_DEVICES(two, 2);
  for (const auto& capture : {std::optional<CaptureOptions>(), std::optional(CaptureOptions{.replay_on_cpu = true})}) {
    const nn::RunningNorm norm(3, {.device = two[0]}), whole = nn::clone(norm);
    const nn::BatchNorm1d batch_norm(3, {.device = two[0]}), first = nn::clone(batch_norm);
    const DataParallel replicas(nn::Sequential{[&](const Tensor& x) { return norm.update(x), x; }, batch_norm, norm},
                                two, {.capture = capture});
    for (int call = 0; call < 6; ++call) {
      const Tensor x = randn({7, 3}, {.device = two[0]}) + call;
      replicas(x).sum().backward();
      whole.update(x);
      first(x[Slice(0, 4)]);
      for (const auto& [key, part] : norm.state_dict().items())
        EXPECT_TRUE(is_close(part, whole.state_dict()[key], {1e-12, 1e-12})) << key;
      EXPECT_TRUE(is_close(batch_norm.running_var, first.running_var));
    }
  }
}

TEST_P(Replicas, TakeAGradientPenaltyInsideTheModule) {
  NEED_DEVICES(two, 2);
  const nn::Sequential network{nn::Linear(3, 4), nn::Tanh()};
  network.to(two[0]);
  struct Penalty : nn::Module {
    explicit Penalty(const nn::Sequential& given) : inner(given) {}
    void members(nn::Members& member) override { member("inner", inner); }
    Tensor operator()(const Tensor& batch) const {
      const Tensor x = batch.detach().requires_grad_();
      return square(grad({inner(x).sum()}, {x}, {.create_graph = true})[0]);
    }
    nn::Sequential inner;
  };
  const Tensor x = randn({5, 3}, {.device = two[0]}).requires_grad_(), weight = network.parameters()[0];
  const DataParallel replicas(Penalty(network), two);
  EXPECT_TRUE(
      is_close(grad({replicas(x).sum()}, {weight})[0], grad({Penalty(network)(x).sum()}, {weight})[0], {1e-5, 1e-6}));
  EXPECT_REFUSED(grad({DataParallel(network, two)(x).sum()}, {x}, {.create_graph = true}), "DataParallel",
                 "inside the module");
}

TEST(HostReplicas, KeepTheirParameterCopiesAndClonesGetTheirOwn) {
  const auto address = [](const Custom& m, const Tensor&) {
    return reinterpret_cast<std::uintptr_t>(m.weight.data<float>());
  };
  const DataParallel replicas(Custom({}, address), {"cpu:0", "cpu:1"});
  const Value first = replicas(zeros({2}));
  replicas.module().weight.detach() += 1;
  EXPECT_EQ(replicas(zeros({2})), first);
  const auto twin = nn::clone(replicas);
  EXPECT_NE(twin(zeros({2}))[0], first[0]);
  EXPECT_NE(twin(zeros({2}))[1], first[1]);
}

}  // namespace
}  // namespace sheaf::test
