#include "tests/parallel/rank_scenarios.h"

#include <algorithm>
#include <cmath>

#include "tests/support/testing.h"

namespace sheaf::test {

using parallel::DistributedDataParallel, parallel::ProcessGroup, parallel::ReduceOp;

namespace {

/// Uses `spare` for negative inputs, throws on 13, and makes its backward pass throw on 17.
struct Moody : nn::Module {
  explicit Moody(const ProcessGroup& group) {
    offset += group.rank();
    to(group.device());
  }

  void members(nn::Members& member) override {
    member("weight", weight);
    member("spare", spare);
    member("never", never);
    member("offset", offset);
    member("gain", gain);
  }

  Tensor operator()(const Tensor& x) const {
    const float first = x.numel() > 0 ? x[0].item<float>() : 0;
    if (first == 13) throw std::domain_error("unlucky");
    const Tensor copy = x.clone(), y = (first < 0 ? spare : weight) * gain * copy + offset;
    if (first == 17) copy.zero_();
    return y.mean();
  }

  nn::Parameter weight{ones({1})}, spare{ones({1}, {.dtype = DType::f16})}, never{ones({1})};
  Tensor offset = zeros({1}), gain = ones({1});
};

Tensor rows(const ProcessGroup& group, std::int64_t count, double value) {
  return full({count}, value, {.device = group.device()});
}

}  // namespace

void collectives_carry_any_value(const ProcessGroup& group) {
  const int n = group.size(), last = n - 1;
  const auto batch_of = [&](int rank) {
    TensorDict td({{"x", rows(group, rank + 1, rank).to(DType::bf16)},
                   {"next/done", ones({rank + 1, 0}, {DType::boolean})},
                   {"task", "größe"}},
                  {rank + 1});
    return td.set_rows("id", Value(std::vector(static_cast<std::size_t>(rank + 1), std::to_string(rank))).as<List>());
  };
  const auto message_of = [&](int rank) {
    return Dict{{"batch", batch_of(rank)}, {"notes", List::of(std::string(100'000, 'a'), rank)}};
  };
  const Value received = group.broadcast(message_of(group.rank()), last);
  EXPECT_EQ(received, message_of(last));
  EXPECT_EQ(received["batch"]["x"].as<Tensor>().device(), group.device());
  std::vector<TensorDict> all;
  all.reserve(static_cast<std::size_t>(n));
  for (int rank = 0; rank < n; ++rank) all.push_back(batch_of(rank));
  EXPECT_EQ(group.gather(batch_of(group.rank())), cat(all));

  const Tensor own = rows(group, 1, group.rank());
  Dict stats = {{"x", own},          {"half", own.to(DType::f16) * 0 + 60000}, {"count", own.to(DType::i32)},
                {"n", group.rank()}, {"is_last", group.rank() == last},        {"tag", "same"}};
  if (group.rank() == last) stats.erase("x"), stats.set("x", own);  // Keys pair by name.
  const int total = n * last / 2;
  const Value sums = group.all_reduce(stats), means = group.all_reduce(stats, ReduceOp::mean),
              highs = group.all_reduce(stats, ReduceOp::max);
  EXPECT_TRUE(has_values(sums["x"], {double(total)}) && has_values(sums["count"], {double(total)}) &&
              has_values(own, {double(group.rank())}));
  EXPECT_TRUE(sums["n"] == total && sums["is_last"] == 1 && sums["tag"] == "same");
  EXPECT_TRUE(has_values(means["half"], {60000}) && has_values(means["count"], {last / 2.0}) &&
              means["n"] == last / 2.0);
  EXPECT_TRUE(has_values(highs["count"], {double(last)}) && highs["is_last"] == true);
  EXPECT_TRUE(has_values(group.all_reduce(cat({own, own / own}), ReduceOp::min), {0, NAN}));
}

void training_matches_one_process(const ProcessGroup& group) {
  const auto make_policy = [&](int seed) {
    const nn::Sequential network{nn::Linear(2, 16), nn::Tanh(),        nn::Linear(16, 16),
                                 nn::Tanh(),        nn::Linear(16, 2), nn::NormalParamExtractor()};
    const Generator generator(static_cast<std::uint64_t>(seed));
    for (const Tensor& parameter : network.parameters()) nn::init::normal_(parameter, 0, 0.3, generator);
    network.to(group.device());
    return nn::TensorDictModule(network, {"obs"}, {"loc", "scale"});
  };
  const nn::TensorDictModule alone = make_policy(0);
  const DistributedDataParallel shared(make_policy(group.rank()), group, {.bucket_bytes = 200});
  optim::SGD alone_sgd(alone.parameters(), {.lr = 0.02, .momentum = 0.5}),
      shared_sgd(shared.parameters(), {.lr = 0.02, .momentum = 0.5});
  const auto accumulate = [](const nn::KeyedModule& policy, TensorDict batch) {
    policy(batch);
    (-dist::Normal(batch["loc"], batch["scale"]).log_prob(batch["action"]).mean()).backward();
  };

  // Rank r has 3r + 1 rows.
  std::vector<std::int64_t> sizes;
  sizes.reserve(static_cast<std::size_t>(group.size()));
  for (int rank = 0; rank < group.size(); ++rank) sizes.push_back(3 * rank + 1);
  const auto total = tensor(sizes).sum().item<std::int64_t>();
  const Generator generator(1, group.device());
  for (int step = 0; step < 20; ++step) {
    alone_sgd.zero_grad();
    shared_sgd.zero_grad();
    for (int part = 0; part < 2; ++part) {
      const Tensor obs = randn({total, 2}, {.generator = generator});
      const TensorDict batch({{"obs", obs}, {"action", sin(obs.sum(1, {.keepdim = true}))}}, {total});
      accumulate(alone, batch);
      accumulate(shared, batch.split_with_sizes(sizes)[static_cast<std::size_t>(group.rank())]);
    }
    alone_sgd.step();
    shared_sgd.step();
  }
  for (std::size_t i = 0; i < 6; ++i)
    EXPECT_TRUE(is_close(shared.parameters()[i], alone.parameters()[i], {0, 1e-5})) << i;
  EXPECT_FALSE(allclose(alone.parameters()[0], make_policy(0).parameters()[0], {.atol = 1e-2}));
  EXPECT_EQ(group.broadcast(shared.state_dict()), shared.state_dict());
}

void unused_parameters_buffers_and_empty_ranks(const ProcessGroup& group) {
  const Moody module(group);
  const DistributedDataParallel shared(module, group, {.bucket_bytes = 1});
  EXPECT_TRUE(has_values(module.offset, {0}));
  module.offset += 5 + group.rank();
  // Rank 0 has one row that uses `spare`, rank 1 three that use `weight`, and the others none.
  const Tensor x = group.rank() == 0 ? rows(group, 1, -8) : rows(group, group.rank() == 1 ? 3 : 0, 4);
  shared(x).as<Tensor>().backward();
  EXPECT_TRUE(has_values(module.spare.grad(), {-2}) && has_values(module.weight.grad(), {3}));
  EXPECT_FALSE(module.never.grad().defined());
  EXPECT_TRUE(has_values(module.offset, {5}));

  // Only rank 0 moves its module, which makes it forget that `spare` was ever trained.
  module.spare.requires_grad_(false);
  for (const Device device : {Device::cpu(9), group.device()}) {
    if (group.rank() == 0) module.to(device);
  }
  // A buffer that changes between two calls leaves alone another that the first call saved.
  module.zero_grad();
  const Tensor first = shared(rows(group, 1, 2));
  module.offset += 0;
  (first + shared(rows(group, 1, 3))).backward();
  EXPECT_TRUE(has_values(module.weight.grad(), {5}));

  if (group.device().is_cpu()) {
    // No version counter sees these writes.
    const Accessor<float, 1> offset(module.offset.view({1}));
    shared(rows(group, 1, 1));
    offset(0) += static_cast<float>(group.rank());
    shared(rows(group, 1, 1));
    EXPECT_TRUE(has_values(module.offset, {5}));
  }

  const NoGrad no_grad;
  for (int call = 0; call < group.rank(); ++call) EXPECT_TRUE(has_values(shared(rows(group, 1, 1)), {6}));
}

void a_captured_step_matches_plain_calls(const ProcessGroup& group) {
  struct Learner {
    explicit Learner(const ProcessGroup& ranks) : group(ranks) {}
    void operator()(TensorDict& td) {
      const Tensor loss = square(shared(td["x"]).as<Tensor>()).mean() + shared(-td["x"]).as<Tensor>().mean();
      adam.zero_grad();
      loss.backward();
      adam.step();
      // As SAC asks its critics.
      network.requires_grad_(false);
      const Tensor x = td["x"].clone().requires_grad_();
      shared(x).as<Tensor>().sum().backward();
      network.requires_grad_(true);
      const Value worst = group.all_reduce(Dict{{"loss", loss.detach()}, {"rank", group.rank()}}, ReduceOp::max);
      td.set("worst", worst).set("slope", x.grad());
    }
    nn::Sequential make_network() const {
      const nn::Sequential made{normalizer, nn::Linear(2, 16), nn::Tanh(), nn::Linear(16, 1)};
      const Generator generator(0);
      for (const Tensor& parameter : made.parameters()) nn::init::normal_(parameter, 0, 0.3, generator);
      made.to(group.device());
      return made;
    }

    ProcessGroup group;
    nn::RunningNorm normalizer{2};
    nn::Sequential network = make_network();
    DistributedDataParallel<nn::Sequential> shared{network, group, {.bucket_bytes = 100}};
    optim::Adam adam{network.parameters(), {.lr = 0.01}};
  } plain(group), replayed(group);
  int runs = 0;
  CapturedStep step(group.device(), [&](TensorDict& td) { ++runs, replayed(td); }, {.replay_on_cpu = true});

  const Generator generator(static_cast<std::uint64_t>(group.rank()), group.device());
  for (int i = 0; i < 24; ++i) {
    // Only rank 1's rows change, and with them the weight of every rank.
    const Tensor x = randn({group.rank() == 1 ? 2 + i % 2 : 5, 2}, {.generator = generator});
    if (i % 7 == 6) plain.normalizer.update(x), replayed.normalizer.update(x);
    TensorDict expected = {{"x", x}};
    plain(expected);
    // Rank 0 alone watches one step, so that no rank may replay it.
    std::optional<nn::NanCheck> check;
    if (i == 15 && group.rank() == 0) check.emplace();
    EXPECT_EQ(Value(step({{"x", x}})), expected) << i;
  }
  EXPECT_EQ(Value(replayed.network.state_dict()), plain.network.state_dict());
  EXPECT_LE(runs, 7);
  const CapturePlan plan = step.plan();
  EXPECT_LT(plan.launches, plan.ops);
  const auto is_collective = [](const std::string& line) { return line.ends_with("all_reduce"); };
  EXPECT_EQ(std::ranges::any_of(plan.steps, is_collective), group.size() > 1);
}

void a_refusal_in_a_captured_step_reaches_every_rank(const ProcessGroup& group) {
  const bool is_odd = group.rank() == 1;
  const Tensor table = rows(group, 3, 1);
  const auto add_up = [&](TensorDict& td) { td.set("sum", group.all_reduce(table.index_select(0, td["at"]))); };
  CapturedStep step(group.device(), add_up, {.replay_on_cpu = true});
  const auto sum_at = [&](int index) { return step({{"at", rows(group, 1, index).to(DType::i64)}})["sum"]; };
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(has_values(sum_at(0), {double(group.size())}));
  EXPECT_REFUSED(step({{"at", rows(group, 1, 0).requires_grad_(is_odd)}}), "requires a gradient");
  EXPECT_REFUSED(is_odd ? group.barrier() : void(sum_at(0)), "rank 0 is in CapturedStep", "rank 1 is in barrier");
  if (group.device().is_cpu()) {
    EXPECT_REFUSED(sum_at(is_odd ? 3 : 0), is_odd ? "out of range" : "a replay's all_reduce");
    if (is_odd) {
      EXPECT_REFUSED(group.barrier(), "a replay's all_reduce");
    }
  }
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(has_values(sum_at(2), {double(group.size())}));

  // Ranks that verify and ranks that would replay share no recording.
  CapturedStep mixed(group.device(), add_up, {.replay_on_cpu = true, .verify = is_odd});
  for (int i = 0; i < 5; ++i) {
    table.fill_(i);
    EXPECT_TRUE(has_values(mixed({{"at", rows(group, 1, 0).to(DType::i64)}})["sum"], {double(i * group.size())}));
  }
  if (group.device().is_cpu()) return;

  // One rank leaves the function between two collectives, while the others have yet to launch the first.
  CapturedStep reading(group.device(), [&](TensorDict&) {
    const Tensor sum = group.all_reduce(table);
    if (is_odd) sum.sum().item<float>();
    group.all_reduce(sum);
  });
  reading();
  EXPECT_REFUSED(reading(), is_odd ? "outside the capture" : "rank 1 is in the end of a CapturedStep");
  EXPECT_TRUE(has_values(group.all_reduce(rows(group, 1, 1)), {double(group.size())}));
}

void disagreements_are_named(const ProcessGroup& group) {
  const bool is_odd = group.rank() == 1;
  const nn::Linear linear(2, is_odd ? 4 : 3, {.device = group.device()});
  EXPECT_REFUSED(DistributedDataParallel(linear, group), "\"weight\"", "[3, 2]", "rank 1", "[4, 2]");
  const Moody module(group);
  const DistributedDataParallel shared(module, group);
  module.never.requires_grad_(!is_odd);
  EXPECT_REFUSED(shared(rows(group, 1, 1)), "\"never\", trained", "rank 1");
  const DistributedDataParallel one(Moody(group), group), other(Moody(group), group);
  EXPECT_REFUSED((is_odd ? one : other)(rows(group, 1, 1)), "rank 1 is in", "forward pass of module");
  EXPECT_REFUSED(is_odd ? group.gather(1) : group.all_reduce(1), "all_reduce", "rank 1 is in gather");
  EXPECT_REFUSED(group.all_reduce(Dict{{"k", rows(group, is_odd ? 2 : 1, 0)}}), "\"k\"", "[1]", "[2]", "rank 1");
  EXPECT_REFUSED(group.all_reduce(Dict{{is_odd ? "b" : "a", 1}}), "\"a\"", "missing on rank 1");
  EXPECT_REFUSED(group.all_reduce(is_odd ? "x" : "y"), "\"x\"", "\"y\"");
  EXPECT_REFUSED(group.broadcast("\xff", 1), "UTF-8");
  EXPECT_REFUSED(group.broadcast(0, group.size()), "root");
  EXPECT_EQ(group.all_reduce(1), group.size());
}

void running_norms_are_pooled(const ProcessGroup& group) {
  const auto batch_of = [&](int rank, int round) {
    return (arange(2.0 * (rank + 1), {.device = group.device()}) * (round + 1) + rank).view(-1, 2);
  };
  const nn::RunningNorm norm(2, {.device = group.device()}), whole = nn::clone(norm);
  bool updates = false;
  const nn::Sequential network{[&](const Tensor& x) { return updates ? norm.update(x) : void(), x; }, norm,
                               nn::Linear(2, 1, {.device = group.device()})};
  const DistributedDataParallel shared(network, group);
  // Before the call, with the same data on all ranks, inside the call, after loading a state over an update, and
  // with no call.
  for (int round = 0; round < 5; ++round) {
    const Tensor own = batch_of(round == 1 ? 0 : group.rank(), round);
    if (round == 3) norm.update(own + 100), norm.load_state_dict(whole.state_dict());
    if (updates = round == 2; !updates) norm.update(own);
    round == 4 ? shared.sync_buffers() : shared(own).sum().backward();
    for (int rank = 0; rank < (round == 1 ? 1 : group.size()); ++rank) whole.update(batch_of(rank, round));
    for (const auto& [key, part] : norm.state_dict().items()) {
      EXPECT_TRUE(is_close(part, whole.state_dict()[key], {1e-12, 1e-12})) << key << " in round " << round;
      EXPECT_TRUE(equal(part, group.broadcast(part, 0))) << key << " in round " << round;
    }
  }
  if (group.device().is_cuda()) return;
  // DataParallel can still update it.
  const parallel::DataParallel replicas(nn::Sequential{[&](const Tensor& x) { return norm.update(x), x; }, norm},
                                        {group.device(), "cpu:7"});
  replicas(batch_of(3, 0));
  whole.update(batch_of(3, 0));
  EXPECT_TRUE(is_close(norm.var, whole.var, {1e-12, 1e-12}));
}

void a_failure_reaches_every_rank(const ProcessGroup& group) {
  const bool is_odd = group.rank() == 1;
  const Moody module(group);
  const DistributedDataParallel shared(module, group, {.bucket_bytes = 1});
  EXPECT_REFUSED(shared(rows(group, 1, is_odd ? 13 : 1)), "unlucky", is_odd ? "replica on" : "rank 1 failed");
  EXPECT_REFUSED(shared(rows(group, 1, is_odd ? 17 : 1)).as<Tensor>().backward(), "in place",
                 is_odd ? "replica on" : "rank 1 failed");
  EXPECT_FALSE(module.weight.grad().defined());
  shared(rows(group, 1, 2)).as<Tensor>().backward();
  EXPECT_TRUE(has_values(module.weight.grad(), {2}));
}

}  // namespace sheaf::test
