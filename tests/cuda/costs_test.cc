// What the fused paths and a training step cost, by the simulator's counters.

#include <sheaf/sheaf.h>

#include "bench/updates.h"
#include "tests/cuda/cost.h"
#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

class Costs : public OnSeveralGpus {
 protected:
  Costs() { manual_seed(0); }

  static void expect_steady_steps(const std::vector<Device>& where) {
    nn::TensorDictModule policy(
        nn::Sequential(nn::Linear(3, 16), nn::Tanh(), nn::Linear(16, 2), nn::NormalParamExtractor()), {"obs"},
        {"loc", "scale"});
    policy.to(where[0]);
    parallel::DataParallel replicas(policy, where);
    optim::Adam adam(policy.parameters());
    const Tensor data = randn({256, 3}, {.device = where[0]});
    const auto steps = [&] {
      for (int i = 0; i < 4; ++i) {
        TensorDict batch({{"obs", data[randint(256, {32})]}}, {32});
        replicas(batch);
        const dist::Normal normal(batch["loc"], batch["scale"]);
        adam.zero_grad();
        (-normal.log_prob(normal.sample()).mean()).backward();
        nn::clip_grad_norm_(policy.parameters(), 0.5);
        adam.set_lr(1e-3 / (i + 1));
        adam.step();
      }
    };
    steps();
    const simulator::Counters cost = cost_of(steps);
    EXPECT_GT(cost.launches, 0);
    EXPECT_EQ(cost.synchronisations, 0);
    EXPECT_EQ(cost.allocations, 0);
  }
};

TEST_F(Costs, TheCountersCount) {
  empty_cache(device());
  const simulator::Counters cost = cost_of([] { ones({3}, here()).exp().cpu(); });
  EXPECT_EQ(cost.launches, 2);
  EXPECT_EQ(cost.synchronisations, 1);
  EXPECT_EQ(cost.allocations, 2);
  EXPECT_EQ(cost.transfers, 1);
}

TEST_F(Costs, TheExtractorIsOneLaunchEachWay) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const std::int64_t width : {2, 7, 32}) {
      const Tensor x = ones({5, width}, here(dtype)).requires_grad_();
      Tensor loc, scale;
      EXPECT_EQ(cost_of([&] { std::tie(loc, scale) = nn::NormalParamExtractor()(x); }).launches, 1) << dtype << width;
      const std::vector<Tensor> outputs = {loc, scale}, grads = {ones_like(loc), ones_like(scale)};
      EXPECT_EQ(cost_of([&] { backward(outputs, grads); }).launches, 1) << dtype << width;
    }
  }
}

TEST_F(Costs, AdamIsOneLaunch) {
  for (const std::size_t count : {6, 200}) {
    std::vector<Tensor> parameters;
    while (parameters.size() < count) {
      parameters.push_back(ones({parameters.size() + 1}, here()).requires_grad_());
      parameters.back().sum().backward();
    }
    optim::Adam adam(parameters);
    adam.step();
    EXPECT_EQ(cost_of([&] { adam.step(); }).launches, 1) << count;
  }
}

TEST_F(Costs, ALinearLayerAndASampleAreOneLaunchEach) {
  const Tensor x = randn({4, 4}, {.device = device()});
  EXPECT_EQ(cost_of([&] { linear(x, x, x[0]); }).launches, 1);
  const nn::Sequential rectified(nn::Linear(4, 4, {.device = device()}), nn::ReLU(),
                                 nn::Linear(4, 4, {.bias = false, .device = device()}), nn::ReLU());
  rectified(x);
  EXPECT_EQ(cost_of([&] { rectified(x); }).launches, 2);
  EXPECT_EQ(cost_of([&] { randn_like(x); }).launches, 1);
}

TEST_F(Costs, AllTheLeavesOfATensorDictMoveInOneLaunch) {
  TensorDict td(
      {{"a", ones({9, 4}, here())}, {"next/a", ones({9, 3}, here())}, {"next/done", ones({9}, here(DType::boolean))}},
      {9});
  const Tensor rows = arange(5, here(DType::i64));
  const std::vector<TensorDict> parts = td.clone().unbind(0);
  EXPECT_EQ(cost_of([&] { td[rows]; }).launches, 1);
  EXPECT_EQ(cost_of([&] { stack(parts); }).launches, 1);
  EXPECT_EQ(cost_of([&] { cat({td, td}); }).launches, 1);
  EXPECT_EQ(cost_of([&] { td.set_at(2, parts[0]); }).launches, 1);
  const TensorDict batch = td[rows];
  EXPECT_EQ(cost_of([&] { td.set_at(rows, batch); }).launches, 1);
  EXPECT_EQ(cost_of([&] { td.set_at(Slice(2, 7), batch); }).launches, 1);
}

std::int64_t launches_of(const std::function<void()>& work) { return cost_of(work).launches; }

TEST_F(Costs, RowOpsAreOneLaunchEachWay) {
  for (const Shape& shape : {Shape{6, 5}, {700, 16}}) {
    const Tensor x = randn(shape, {.device = device()}).requires_grad_(), seed = ones_like(x);
    const Tensor classes = zeros({shape[0]}, here(DType::i64));
    const nn::LayerNorm norm(shape[1], {.device = device()});
    const nn::RunningNorm running(shape[1], {.device = device()});
    const auto with_gradient = [&](const std::function<Tensor()>& op) {
      x.set_grad({});
      return launches_of([&] { op().backward(seed); });
    };
    EXPECT_EQ(with_gradient([&] { return softmax(x, -1); }), 2);
    EXPECT_EQ(with_gradient([&] { return log_softmax(x, 0); }), 2);
    EXPECT_EQ(with_gradient([&] { return norm(x); }), 4);
    EXPECT_EQ(launches_of([&] { norm(x), softmax(x, 1), logsumexp(x, 1), x.std(0); }), 4);
    EXPECT_EQ(launches_of([&] { nn::cross_entropy(x, classes, {nn::Reduction::none}); }), 1);
    EXPECT_EQ(launches_of([&] { running.update(x); }), 3);
  }
}

TEST_F(Costs, ListsAreOneLaunch) {
  for (const int count : {17, 300}) {
    TensorDict weights;
    std::vector<Tensor> parameters;
    for (int i = 0; i < count; ++i) {
      parameters.push_back(ones(i == 0 ? Shape() : Shape{i}, here()).requires_grad_());
      parameters.back().set_grad(parameters.back());
      weights.set(std::to_string(i), parameters.back().detach());
    }
    const TensorDict targets = weights.clone();
    optim::SGD sgd(parameters, {.lr = 0.1, .momentum = 0.9});
    sgd.step();
    EXPECT_EQ(launches_of([&] { nn::clip_grad_norm_(parameters, 1); }), 2);
    EXPECT_EQ(launches_of([&] { nn::clip_grad_value_(parameters, 1); }), 1);
    EXPECT_EQ(launches_of([&] { targets.lerp_(weights, 0.005); }), 1);
    EXPECT_EQ(launches_of([&] { targets.update_(weights * 2 + targets); }), 3);
    EXPECT_EQ(launches_of([&] { sgd.step(); }), 2);
  }
}

TEST_F(Costs, DrawsTakeFewLaunchesHoweverManyTheWeights) {
  const Tensor weights = rand({100'000}, {.device = device()});
  EXPECT_EQ(launches_of([&] { multinomial(weights, 64, {.replacement = true}); }), 6);
  EXPECT_EQ(launches_of([&] { multinomial(weights, 1); }), 6);
}

TEST_F(Costs, WholeUpdatesKeepToTheirLaunches) {
  const auto launches = [](bench::Update (*make)(const Shape&, Device), const Shape& size) {
    const bench::Update update = make(size, device());
    for (int i = 0; i < 2; ++i) update.step();
    const simulator::Counters cost = cost_of(update.step);
    EXPECT_EQ(cost.synchronisations, 0);
    return cost.launches;
  };
  EXPECT_EQ(launches(bench::sac_update, {10, 3, 2, 8}), 105);
  EXPECT_EQ(launches(bench::ppo_tanh_update, {10, 2, 3, 8, 8}), 81);
  EXPECT_EQ(launches(bench::act_and_value, {4, 3, 2, 8}), 10);
  EXPECT_EQ(launches(bench::transformer_update, {2, 3, 8, 2}), 57);
  EXPECT_EQ(launches(bench::reward_terms, {16, 12}), 14);
  for (const int steps : {3, 10}) EXPECT_EQ(launches(bench::lstm_update, {steps, 2, 3, 4}), 4 * steps + 18);
}

TEST_F(Costs, CapturedUpdatesKeepToTheirPlans) {
  using Counts = std::pair<std::int64_t, std::int64_t>;
  const auto counts = [](bench::Update (*make)(const Shape&, Device), const Shape& size) {
    const bench::Update update = make(size, device());
    for (int i = 0; i < 2; ++i) update.step();
    CapturedStep step(device(), [&](TensorDict& td) { td.set("results", update.step()); });
    for (int i = 0; i < 3; ++i) step();
    const CapturePlan plan = step.plan();
    const auto [launches, longest_chain] = simulator::last_graph();
    EXPECT_EQ(Counts(plan.launches, plan.longest_chain), Counts(launches, longest_chain));
    return Counts(launches, longest_chain);
  };
  EXPECT_EQ(counts(bench::sac_update, {10, 3, 2, 8}), Counts(72, 34));
  EXPECT_EQ(counts(bench::sac_update, {70, 17, 6, 20}), Counts(72, 34));
  EXPECT_EQ(counts(bench::ppo_elu_update, {33, 4, 5, 12, 8}), Counts(38, 16));
  EXPECT_EQ(counts(bench::ppo_tanh_update, {10, 2, 3, 8, 8}), Counts(35, 14));
  EXPECT_EQ(counts(bench::act_and_value, {4, 3, 2, 8}), Counts(9, 5));
  EXPECT_EQ(counts(bench::transformer_update, {2, 3, 8, 2}), Counts(41, 32));
  EXPECT_EQ(counts(bench::reward_terms, {16, 12}), Counts(1, 1));
  for (const int steps : {3, 10}) EXPECT_EQ(counts(bench::lstm_update, {steps, 2, 3, 4}).first, 4 * steps + 8);
}

TEST_F(Costs, ASteadyStepNeitherWaitsNorAllocates) { expect_steady_steps({device()}); }

#ifdef SHEAF_HAS_NCCL
TEST_F(Costs, NorDoesOneOnSeveralGpus) { expect_steady_steps(devices()); }
#endif

}  // namespace
}  // namespace sheaf::test
