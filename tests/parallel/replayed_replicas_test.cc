#include <sheaf/sheaf.h>

#include <atomic>

#include "tests/parallel/devices.h"

namespace sheaf::test {
namespace {

using parallel::DataParallel;

const parallel::DataParallelOptions replaying = {.capture = CaptureOptions{.replay_on_cpu = true}};

/// Gives two results, of which only the second depends on `head`.
struct TwoHeads : nn::Module {
  explicit TwoHeads(Device device) {
    const Generator generator(0);
    for (const Tensor& parameter : parameters()) nn::init::normal_(parameter, 0, 0.5, generator);
    to(device);
  }
  void members(nn::Members& member) override {
    member("trunk", trunk);
    member("head", head);
    member("gain", gain);
  }
  std::tuple<Tensor, Tensor> operator()(const Tensor& x) const {
    ++*runs;
    const Tensor hidden = tanh(trunk(x)) * gain;
    return {hidden, sigmoid(head(hidden))};
  }

  nn::Linear trunk{3, 4}, head{4, 1};
  Tensor gain = ones({4});
  std::shared_ptr<std::atomic<int>> runs = std::make_shared<std::atomic<int>>();
};

/// The same module twice, of which one is replayed.
struct Twins {
  explicit Twins(const std::vector<Device>& devices)
      : plain(TwoHeads(devices[0]), devices), replayed(TwoHeads(devices[0]), devices, replaying) {}

  /// Expects `use` to give the same from each, and to leave the same gradients.
  void expect_alike(const std::function<Value(const DataParallel<TwoHeads>&)>& use) const {
    const auto outcome = [&](const DataParallel<TwoHeads>& replicas) {
      for (const Tensor& parameter : replicas.parameters()) parameter.set_grad({});
      List all = List::of(use(replicas));
      for (const Tensor& parameter : replicas.parameters()) {
        all.push_back(parameter.grad().defined() ? Value(parameter.grad()) : Value());
        const NoGrad no_grad;
        if (parameter.grad().defined()) parameter.sub_(0.1 * parameter.grad());
      }
      return Value(all);
    };
    EXPECT_EQ(outcome(replayed), outcome(plain));
  }

  DataParallel<TwoHeads> plain, replayed;
};

Tensor result(const Value& both, int which) { return both[which].as<Tensor>(); }

using ReplayedReplicas = OnEachBackEnd;
INSTANTIATE_TEST_SUITE_P(Each, ReplayedReplicas, testing::Values(BackEnd::cpu, BackEnd::cuda), back_end_name);

TEST_P(ReplayedReplicas, GiveTheSameResultsAndGradients) {
  NEED_DEVICES(two, 2);
  const Twins twins(two);
  for (int i = 0; i < 20; ++i) {
    const Tensor values = randn({5, 3}, {.device = two[0]});
    twins.expect_alike([&](const auto& replicas) {
      const Tensor x = values.clone().requires_grad_();
      const Value both = replicas(x);
      // Every other loss leaves the head with no gradient at all.
      square(result(both, i % 2)).sum().backward();
      return Tuple::of(both, x.grad());
    });
  }
  EXPECT_EQ(*twins.replayed.module().runs, 2 * 2);
  EXPECT_GE(twins.replayed.replays(), 2 * (18 + 16));
  EXPECT_EQ(twins.plain.replays(), 0);
}

TEST_P(ReplayedReplicas, KeepEachCallApartUntilItsBackwardPass) {
  NEED_DEVICES(two, 2);
  const Twins twins(two);
  for (int i = 0; i < 12; ++i) {
    const Tensor a = randn({4, 3}, {.device = two[0]}), b = randn({4, 3}, {.device = two[0]});
    twins.expect_alike([&](const auto& replicas) {
      const Tensor first = result(replicas(a), 1).sum(), second = result(replicas(b), 1).sum();
      first.backward({}, {.retain_graph = true});
      const Tensor third = result(replicas(a + b), 1).sum();
      (first * second * third).backward();
      const NoGrad no_grad;
      return replicas(b);
    });
  }
  EXPECT_LE(*twins.replayed.module().runs, 2 * 12);
}

TEST_P(ReplayedReplicas, NoticeWhatChangesBeforeTheBackwardPass) {
  NEED_DEVICES(two, 2);
  const Twins twins(two);
  const Tensor x = randn({4, 3}, {.device = two[0]});
  const auto loss_of = [&](const auto& replicas) { return result(replicas(x), 1).sum(); };
  for (int i = 0; i < 8; ++i) {
    twins.expect_alike([&](const auto& replicas) {
      const Tensor loss = loss_of(replicas);
      if (i >= 6) replicas.module().head.bias.detach().add_(1);  // No gradient needs a bias.
      loss.backward();
      return loss;
    });
  }
  const Value both = twins.replayed(x);
  result(both, 0).sum().backward();
  const Tensor loss = loss_of(twins.replayed);
  EXPECT_REFUSED(result(both, 1).sum().backward(), "replayed over", "retain_graph");
  twins.replayed.module().gain.mul_(2);
  EXPECT_REFUSED(loss.backward(), "changed in place");
}

TEST_P(ReplayedReplicas, FollowAKeyedModuleAndItsRandomDraws) {
  NEED_DEVICES(two, 2);
  const nn::Sequential network{nn::Linear(3, 8), nn::Dropout(0.5), nn::Linear(8, 1)};
  network.to(two[0]);
  const auto train = [&](const parallel::DataParallelOptions& options) {
    const nn::TensorDictSequential module{
        nn::TensorDictModule(nn::clone(network), {"obs"}, {"out"}),
        nn::TensorDictModule([](const Tensor& count) { return count.add_(1); }, {"count"}, {"count"})};
    const DataParallel replicas(module, two, options);
    optim::SGD sgd(module.parameters(), {.lr = 0.01});
    manual_seed(1);
    const Tensor count = zeros({6}, {.device = two[0]});
    // It keeps each call's results for the next.
    TensorDict td({{"obs", randn({6, 3}, {.device = two[0]})}, {"count", count}, {"task", "walk"}}, {6});
    for (int i = 0; i < 16; ++i) {
      if (i == 10) module.eval();
      replicas(td);
      sgd.zero_grad();
      square(td["out"]).mean().backward();
      sgd.step();
    }
    EXPECT_TRUE(has_values(count, std::vector(6, 16.0)));
    EXPECT_EQ(replicas.replays() >= 2 * 20, options.capture.has_value()) << replicas.replays();
    return Value(Tuple::of(td, module.state_dict()));
  };
  EXPECT_EQ(train(replaying), train({}));
}

TEST_P(ReplayedReplicas, ReplayABackwardPassAfterMoreRandomDraws) {
  NEED_DEVICES(two, 2);
  const nn::Sequential network{nn::Linear(3, 8), nn::Dropout(0.5)};
  network.to(two[0]);
  const DataParallel replicas(network, two, replaying);
  const Tensor x = ones({4, 3}, {.device = two[0]});
  std::int64_t before = 0;
  for (int i = 0; i < 6; ++i) {
    before = replicas.replays();
    (replicas(x).as<Tensor>() * replicas(x).as<Tensor>()).sum().backward();
  }
  EXPECT_EQ(replicas.replays() - before, 8);
}

TEST_P(ReplayedReplicas, RefuseWhatAStepWould) {
  NEED_DEVICES(two, 2);
  const Tensor x = ones({2}, {.device = two[0]});
  const DataParallel reader([](const Tensor& own) { return own * own.item<float>(); }, two, replaying);
  reader(x);
  EXPECT_REFUSED(reader(x), "outside the capture", "replica on");
  const DataParallel writer([](const Tensor& a, const Tensor& b) { return a.mul_(b); }, two, replaying);
  EXPECT_REFUSED(writer(x, x.clone().requires_grad_()), "out-of-place");
}

}  // namespace
}  // namespace sheaf::test
