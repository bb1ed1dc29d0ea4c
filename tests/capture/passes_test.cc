// Each pass over a recording: that it does its work, and that no result changes.

#include <algorithm>
#include <random>

#include "tests/capture/replayed.h"
#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Passes);

constexpr CapturePasses no_passes = {false, false, false, false, false, false, false};

CapturePasses only(bool CapturePasses::*pass) {
  CapturePasses passes = no_passes;
  passes.*pass = true;
  return passes;
}

/// Ops on square matrices, chosen by a seed: through views, in place, and on tensors that last from call to call.
class RandomProgram {
 public:
  RandomProgram(unsigned seed, Tensors start) : random_(seed), side_(start[0].size(0)), all_(std::move(start)) {}

  Tensors run() {
    for (int length = 5 + pick(40); length > 0; --length) pick(4) == 0 ? write() : all_.push_back(make());
    return {any(), all_.back()};
  }

 private:
  int pick(std::int64_t count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }
  /// Recent ones more often, which makes chains.
  Tensor any() { return all_.rbegin()[pick(pick(3) == 0 ? std::ssize(all_) : 3)]; }

  Tensor operand() {
    const Tensor x = any();
    switch (pick(9)) {
      case 0: return x.t();
      case 1: return x[pick(side_)];
      case 2: return x.sum(1).unsqueeze(1);
      case 3: return x.mean();
      default: return x;
    }
  }

  Tensor make() {
    const Tensor a = any(), b = operand();
    switch (pick(17)) {
      case 0: return a + b;
      case 1: return sin(a * b);
      case 2: return maximum(a, b) - 0.25;
      case 3: return where(logical_and(a > 0, b < 1), a, b);
      case 4: return a.clone();
      case 5: return a.t().contiguous();
      case 6: return a.t();
      case 7: return relu(matmul(a, any()) * 0.1);
      case 8: return pick(2) == 0 ? relu(matmul(tanh(a), a)) : matmul(a, cos(a)).tanh_();
      case 9: return randn_like(a);
      case 10: return full_like(a, pick(3)) * 0.5;
      case 11: return flip(a, {0});
      case 12: return (a.to(pick(2) == 0 ? DType::f64 : DType::bf16) * 3).to(a.dtype());
      case 13: return softmax(a, pick(2));
      case 14: return cat({a[Slice(0, 1)], any()[Slice(1, none)]});
      case 15: return a[randint(side_, {side_}, {.device = a.device()})];
      default: return dist::Normal(a, abs(b) + 1).sample_with_log_prob().log_prob;
    }
  }

  void write() {
    const Tensor target = any(), source = operand();
    switch (pick(7)) {
      case 0: target.add_(source); break;
      case 1: target.copy_(source); break;
      case 2: target.copy_(cos(any())); break;
      case 3: target.clamp_(-2, 2); break;
      case 4: target[Slice(1, none)].copy_(any()[Slice(0, -1)]); break;
      case 5: target[{Slice(), pick(side_)}].mul_(0.5); break;
      default: target[pick(side_)].copy_(exp(-abs(any()[0])));
    }
  }

  std::mt19937 random_;
  std::int64_t side_;
  Tensors all_;
};

void expect_random_programs_hold(Device device, const CapturePasses& passes, unsigned first_seed, unsigned count) {
  for (unsigned seed = first_seed; seed < first_seed + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const std::int64_t side = std::array{3, 4, 8, 5, 2, 19, 4, 3}[seed % 8];
    const auto scenario = [&](const Wrap& wrap) {
      const RandomOptions here = {.dtype = seed % 5 == 0 ? DType::f64 : DType::f32, .device = device};
      // Two of the lasting tensors overlap, through storages of their own.
      const Tensor kept = randn({side, side}, here), shared = randn({side + 1, side}, here);
      const Tensor upper = from_dlpack(to_dlpack(shared[Slice(0, side)])),
                   lower = from_dlpack(to_dlpack(shared[Slice(1, none)]));
      const Step step = wrap([&](TensorDict& td) {
        const Tensors results = RandomProgram(seed, {upper, lower, kept, td["x"]}).run();
        td.set("a", results[0].clone()).set("b", results[1].clone());
      });
      Tensors seen = {kept, shared};
      for (int i = 0; i < 4; ++i) {
        const TensorDict td = call(step, {{"x", randn({side, side}, here)}});
        seen.insert(seen.end(), {td["x"], td["a"], td["b"]});
      }
      return seen;
    };
    EXPECT_EQ(expect_same(device, scenario, passes)[0]->replays(), 3);
  }
}

TEST_P(Passes, EachKeepsTheResultsOfRandomPrograms) {
  unsigned seed = 0;
  for (const auto pass :
       {&CapturePasses::dead_results, &CapturePasses::constants, &CapturePasses::tails, &CapturePasses::copies,
        &CapturePasses::chains, &CapturePasses::sums, &CapturePasses::branches})
    expect_random_programs_hold(device(), only(pass), seed += 100, device().is_cpu() ? 100 : 15);
  expect_random_programs_hold(device(), {}, 1000, device().is_cpu() ? 300 : 50);
}

TEST_P(Passes, DISABLED_AllKeepTheResultsOfManyRandomPrograms) {
  expect_random_programs_hold(device(), {}, 10'000, device().is_cpu() ? 20'000 : 1000);
}

TEST_P(Passes, KeepTheResultsAndGradientsOfTheWholeTable) {
  for (const Case& row : all_cases()) {
    for (const DType dtype : {DType::f32, device().is_cpu() ? DType::bf16 : DType::f64}) {
      SCOPED_TRACE(row.name);
      const auto scenario = [&](const Wrap& wrap) {
        const Tensors given = placed(make_inputs(row.inputs), device(), dtype);
        const Step step = wrap([&](TensorDict& td) {
          Tensors inputs;
          for (const Value& x : td.get("inputs").as<List>()) inputs.push_back(x.as<Tensor>().clone());
          const Outcome outcome = run(row, inputs, [](const Tensor& y) { return y.detach() + 0.5; });
          Tensors results = outcome.outputs;
          results.insert(results.end(), outcome.grads.begin(), outcome.grads.end());
          td.set("results", List({results.begin(), results.end()}));
        });
        // Only a replay sees the last values.
        Tensors seen;
        for (int i = 0; i < 3; ++i) {
          List inputs;
          for (const Tensor& x : given) inputs.push_back(i == 2 && x.dim() > 0 ? flip(x, {-1}) : x);
          seen = flatten(call(step, {{"inputs", inputs}}).get("results"));
        }
        return seen;
      };
      try {
        EXPECT_EQ(expect_same(device(), scenario)[0]->replays(), 2);
      } catch (const Error& error) {
        // A few rows have a size that depends on the data, or make a module on the CPU and move it.
        const std::string_view message = error.what();
        EXPECT_TRUE(message.starts_with("nonzero") || message.find("generator on cpu") != message.npos) << message;
      }
    }
  }
}

/// The launches of a replay of `function`, which also keeps its results.
CapturePlan plan_of(Device device, const CapturePasses& passes, const std::function<Tensor(const Tensor&)>& function,
                    const Shape& shape = {6, 6}) {
  const auto scenario = [&](const Wrap& wrap) {
    const Step step = wrap([&](TensorDict& td) { td.set("y", function(td["x"])); });
    Tensors seen;
    for (int i = 0; i < 3; ++i) seen.push_back(call(step, {{"x", randn(shape, {.device = device})}})["y"]);
    return seen;
  };
  return expect_same(device, scenario, passes)[0]->plan();
}

TEST_P(Passes, EachSavesWhatItSays) {
  const auto saved = [](const CapturePasses& passes, const std::function<Tensor(const Tensor&)>& function) {
    return plan_of(device(), no_passes, function).launches - plan_of(device(), passes, function).launches;
  };
  EXPECT_EQ(saved(only(&CapturePasses::dead_results), [](const Tensor& x) { return exp(x).sum(), -x; }), 2);
  EXPECT_EQ(saved(only(&CapturePasses::constants), [](const Tensor& x) { return x + exp(ones_like(x)); }), 2);
  EXPECT_EQ(saved(only(&CapturePasses::copies), [](const Tensor& x) { return exp(x.clone()).clone(); }), 2);
  EXPECT_EQ(saved(only(&CapturePasses::chains), [](const Tensor& x) { return where(x > 0, exp(x), x[0] * x); }), 3);
  const auto twins = [](const Tensor& x) { return softmax(softmax(x, 0), 1) + cumsum(cumsum(x, 0), 1); };
  EXPECT_EQ(plan_of(device(), no_passes, twins).longest_chain, 5);
  EXPECT_EQ(plan_of(device(), only(&CapturePasses::branches), twins).longest_chain, device().is_cuda() ? 3 : 5);
  if (!tails_keep_bits(device())) return;
  CapturePasses tails = only(&CapturePasses::tails);
  tails.copies = true;
  EXPECT_EQ(saved(tails, [](const Tensor& x) { return relu(matmul(x, x)); }), 1);
  EXPECT_EQ(saved(tails, [](const Tensor& x) { return matmul(x, x.t()).tanh_(); }), device().is_cuda() ? 1 : 0);
}

TEST_P(Passes, AProductOnTheCpuTakesTheGradientOfARelu) {
  CapturePasses tails = only(&CapturePasses::tails);
  tails.copies = true;
  for (const Shape& shape : {Shape{1, 40}, {2, 3}, {7, 1}, {13, 19}, {50, 64}, {100, 2}}) {
    SCOPED_TRACE(shape);
    const auto slope = [](const Tensor& x) {
      const Tensor input = x.clone().requires_grad_(), weight = matmul(x.t(), flip(x, {1}));
      return grad({square(matmul(relu(input), weight)).sum()}, {input})[0];
    };
    const std::vector<std::string> steps = plan_of(device(), tails, slope, shape).steps;
    const auto is_joined = [](const std::string& step) { return step.ends_with("matmul+relu_grad"); };
    EXPECT_EQ(std::ranges::count_if(steps, is_joined), device().is_cpu() ? 1 : 0);
  }
}

TEST_P(Passes, ChainsHoldAtEverySizeWithTheirSums) {
  for (const Shape& shape : {Shape{1, 1}, {3, 7}, {300, 12}, {2, 1028}, {1, 4096}, {2, 5000}}) {
    SCOPED_TRACE(shape);
    const std::int64_t launches = device().is_cuda() && shape[1] <= 4096 ? 1 : 2;
    for (const DType dtype : {DType::f32, DType::f64}) {
      const auto terms = [&](const Tensor& x) { return exp(x.to(dtype)) * x[0] - x[{Slice(), Slice(0, 1)}]; };
      EXPECT_EQ(plan_of(
                    device(), {}, [&](const Tensor& x) { return terms(x).sum(-1); }, shape)
                    .launches,
                launches);
      EXPECT_EQ(plan_of(
                    device(), {}, [&](const Tensor& x) { return terms(x).mean(-1); }, shape)
                    .launches,
                launches);
      plan_of(
          device(), {}, [&](const Tensor& x) { return nn::mse_loss(terms(x), x.to(dtype)); }, shape);
    }
  }
}

TEST_P(Passes, SumsShareALaunchAtEverySize) {
  for (const Shape& shape : {Shape{3, 7}, {2000, 12}, {1100, 9}, {2, 40'000}}) {
    const auto sums = [](const Tensor& x) { return cat({x.sum(0), x.sum(1), x.sum().view({1}), x.sum(0)}); };
    EXPECT_EQ(plan_of(device(), {}, sums, shape).launches, device().is_cuda() ? 2 : 5) << shape;
  }
}

TEST_P(Passes, KeepNoConstantThatOnlyLeadsToAnother) {
  const auto in_use = [] { return memory_stats(device()).reserved_bytes - memory_stats(device()).cached_bytes; };
  const Tensor x = ones({1 << 14}, here());
  const auto function = [&](TensorDict& td) {
    Tensor scale = ones_like(x);
    for (int i = 0; i < 40; ++i) scale = scale + 1;
    td.set("y", scale * x);
  };
  CapturedStep step(device(), function, {.replay_on_cpu = true});
  const std::size_t before = in_use();
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(all(step()["y"] == 41).item<bool>());
  EXPECT_LT(in_use() - before, std::size_t{10} << 16);
}

TEST_P(Passes, HoldOverALongStepThatRereadsAllItHasWritten) {
  const auto decode = [](Tensor state) {
    const Tensor cache = empty({80, 3}, here());
    for (int t = 0; t < 80; ++t) cache[t].copy_(state), state = sin(cache[Slice(0, t + 1)].sum(0));
    return state;
  };
  EXPECT_LE(plan_of(device(), {}, decode, {3}).launches, 3 * 80);
}

TEST_P(Passes, ALongChainIsCutAndThePlanSaysWhy) {
  const auto text_of = [](const std::function<Tensor(const Tensor&)>& function) {
    return testing::PrintToString(plan_of(device(), {}, function));
  };
  const std::string long_chain = text_of([](Tensor x) {
    for (int i = 0; i < 50; ++i) x = sin(x) + i;
    return x;
  });
  EXPECT_TRUE(long_chain.starts_with("100 ops in 5 launches")) << long_chain;
  EXPECT_NE(long_chain.find("the chain is full"), std::string::npos);
  EXPECT_NE(text_of([](const Tensor& x) { return exp(x).t() + 1; }).find("other elements"), std::string::npos);
  EXPECT_NE(text_of([](const Tensor& x) { return exp(x[0]) + x; }).find("another shape"), std::string::npos);
  const auto around = [](const Tensor& x) {
    const Tensor y = exp(x);
    return y + softmax(y, 0);
  };
  EXPECT_NE(text_of(around).find("softmax must run in between"), std::string::npos);
}

}  // namespace
}  // namespace sheaf::test
