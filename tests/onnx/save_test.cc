// These read their exports with our own importer. tools/check_onnx.py gives the same cases to ONNX Runtime.

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/files/bytes.h"
#include "tests/onnx/exported_cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

class SaveOnnx : public OnEachBackEnd {
 protected:
  nn::OnnxModule exported(const nn::KeyedModule& module, const TensorDict& example) const {
    module.to(device());
    nn::save_onnx(module, example.to(device()), path);
    nn::OnnxModule again = nn::load_onnx(path);
    again.to(device());
    return again;
  }

  /// Exports a function of [batch, 6], and compares at other batches.
  void expect_same(const std::function<Tensor(const Tensor&)>& function) const {
    const nn::OnnxModule again = exported(keyed(function), {{{"x", randn({2, 6})}}, {2}});
    for (const int batch : {1, 6, 50}) {
      const Tensor x = randn({batch, 6}, {.device = device()});
      EXPECT_TRUE(is_close(again(x), function(x), {1e-5, 1e-5})) << batch;
    }
  }

  static nn::Dispatch<std::function<void(TensorDict&)>> keyed(const std::function<Tensor(const Tensor&)>& function) {
    return {[=](TensorDict& td) { td.set_batch_size({}), td.set("y", function(td["x"])); }, {{"x"}, {"y"}}};
  }

  ScratchFolder folder;
  std::filesystem::path path = folder / "policy.onnx";
};
INSTANTIATE_TEST_SUITE_P(Each, SaveOnnx, testing::Values(BackEnd::cpu, BackEnd::cuda), back_end_name);

bool is_expected_refusal(const std::string& name, std::string_view message) {
  // A part of a case's name, and a part of the message.
  const std::pair<const char*, const char*> known[] = {{"mask", "depends on the data"},
                                                       {"nonzero", "depends on the data"},
                                                       {"prod", "cumprod has no"},
                                                       {"along axis 0", "cumprod has no"},
                                                       {"gae", "gae has no"},
                                                       {"Beta", "gamma has no"},
                                                       {"cholesky", "cholesky has no"},
                                                       {"solve_triangular", "solve_triangular has no"},
                                                       {"MultivariateNormal", "solve_triangular has no"},
                                                       // The first axis of these is time.
                                                       {"LSTM with a batch", "other batch sizes"},
                                                       {"with resets with a batch", "other batch sizes"},
                                                       {"GRU of one sequence with a batch", "other batch sizes"},
                                                       // Its length is the batch size, but only up to 4.
                                                       {"diagonal with a batch", "would be wrong at a batch of"},
                                                       // These divide by the batch size.
                                                       {"td chunk with a batch", "from the batch size"},
                                                       {"BatchNorm1d with a batch", "from the batch size"},
                                                       {"BatchNorm2d with a batch", "from the batch size"}};
  return std::ranges::any_of(known, [&](const auto& pair) {
    return name.find(pair.first) != name.npos && message.find(pair.second) != message.npos;
  });
}

TEST_P(SaveOnnx, EveryCaseComesBackOrIsRefusedByName) {
  for (const KeyedCase& row : keyed_cases(device())) {
    SCOPED_TRACE(row.name);
    try {
      const nn::OnnxModule again = exported(row.module, row.example);
      TensorDict actual = row.inputs(9);
      actual.set_batch_size({});
      again(actual);
      const TensorDict expected = row.module(row.inputs(9));
      for (const Key& key : row.module.out_keys()) {
        EXPECT_EQ(actual[key].dtype(), expected[key].dtype());
        EXPECT_TRUE(is_close(actual[key], expected[key], {2e-5, 1e-5})) << key.path();
      }
    } catch (const Error& error) {
      EXPECT_TRUE(is_expected_refusal(row.name, error.what())) << error.what();
    }
  }
}

TEST_P(SaveOnnx, APolicyKeepsItsKeysItsWeightsNamesAndAFreeBatch) {
  const nn::RunningNorm norm(4, {.clip = 1.5});
  norm.update(3 + 2 * randn({100, 4}));
  const nn::TensorDictSequential policy{
      nn::TensorDictModule(nn::Sequential{norm, nn::Linear(4, 8), nn::Dropout(), nn::Tanh(), nn::Linear(8, 4),
                                          nn::NormalParamExtractor()},
                           {"robot/obs"}, {"loc", "scale"}),
      nn::ProbabilisticTensorDictModule<dist::TanhNormal>({"loc", "scale"}, "action", {.return_log_prob = true})};
  const TensorDict example({{"robot/obs", randn({1, 4})}, {"unused", zeros({1})}}, {1});
  const Tensor random_state = get_rng_state();
  EXPECT_REFUSED(exported(policy, example), "policy.onnx", "random numbers", "eval()");
  EXPECT_FALSE(std::filesystem::exists(path));
  EXPECT_TRUE(equal(get_rng_state().narrow(0, 0, random_state.numel()), random_state));

  policy.eval();
  const nn::OnnxModule again = exported(policy, example);
  EXPECT_EQ(again.in_keys(), Keys{"robot/obs"});
  EXPECT_EQ(again.out_keys(), policy.out_keys());
  for (const auto& [name, weight] : policy.named_parameters().items())
    EXPECT_TRUE(is_close(again.named_parameters()[name], weight));
  EXPECT_NE(describe_file(path).find("output action: f32 [batch, 2]"), std::string::npos);
  const Tensor obs = 3 + 3 * randn({7, 4}, {.device = device()});
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_close(again(obs)[i], policy(obs)[i], {1e-4, 1e-5})) << i;
}

TEST_P(SaveOnnx, RecurrentStateGoesInAndOut) {
  const nn::LSTM lstm(3, 4, {.num_layers = 2, .batch_first = true});
  lstm.to(device());
  const auto step = [&](TensorDict& td) {
    const auto [y, state] =
        lstm(td["obs"], nn::LSTM::State(td["h"].transpose(0, 1), td["c"].transpose(0, 1)), td["reset"]);
    td.set("action", y.select(1, -1))
        .set("h", std::get<0>(state).transpose(0, 1))
        .set("c", std::get<1>(state).transpose(0, 1));
  };
  const auto policy = nn::dispatch(step, {{"obs", "h", "c", "reset"}, {"action", "h", "c"}});
  const auto inputs = [](int batch) {
    return TensorDict({{"obs", randn({batch, 2, 3})},
                       {"h", randn({batch, 2, 4})},
                       {"c", randn({batch, 2, 4})},
                       {"reset", rand({batch, 2}) < 0.3}},
                      {batch})
        .to(device());
  };
  const nn::OnnxModule again = exported(policy, inputs(2));
  EXPECT_EQ(again.out_keys(), (Keys{"action", "h_out", "c_out"}));
  const TensorDict given = inputs(5), actual = again(TensorDict(given)), expected = policy(TensorDict(given));
  for (std::size_t i = 0; i < 3; ++i)
    EXPECT_TRUE(is_close(actual[again.out_keys()[i]], expected[policy.out_keys()[i]], {1e-5, 1e-6}));
}

TEST_P(SaveOnnx, SizesThatFollowTheBatchStayFree) {
  const Tensor table = randn({37, 6}, {.device = device()});
  expect_same([](const Tensor& x) { return x.view({x.size(0) * 2, 3}).sum(0) / x.size(0); });
  expect_same([](const Tensor& x) {
    return x * arange(x.size(0), here()).unsqueeze(1) + ones({x.size(0), 1}, here());
  });
  expect_same([](const Tensor& x) { return x[{arange(x.size(0), here(DType::i64)), argmax(x, 1)}]; });
  expect_same([](const Tensor& x) { return matmul(x, x.t()).flatten(); });
  expect_same([&](const Tensor& x) { return matmul(x, table.t()).reshape({37, -1}); });
}

TEST_P(SaveOnnx, WritesInPlaceReachTheirViews) {
  expect_same([](const Tensor& x) {
    const Tensor y = empty_like(x), right = y.narrow(1, 2, 4);
    y.narrow(1, 0, 2).fill_(3), right.copy_(x.narrow(1, 0, 4)), y.select(1, 3).mul_(x.select(1, 5));
    return right + y.sum(1, {.keepdim = true});
  });
  expect_same([](const Tensor& x) {
    const Tensor total = tensor({1.0F, 2.0F, 3.0F}, here()), before = x.narrow(1, 0, 3) * total;
    total[1].add_(x.sum());
    return before + total;
  });
}

TEST_P(SaveOnnx, AnyChainOfViewsComesBack) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    const auto chain = [seed](const Tensor& given) {
      std::mt19937 random(seed);
      const auto below = [&](std::int64_t count) { return static_cast<int>(random() % count); };
      Tensor x = given;
      for (int i = 0; i < 5; ++i) {
        const int axis = below(x.dim()), other = below(x.dim()), kind = below(6);
        if (kind == 0) x = x.transpose(axis, other);
        if (kind == 1) x = slice(x, axis, {below(x.size(axis)), none, 1 + below(3)});
        if (kind == 2 && x.size(axis) % 2 == 0) x = x.unflatten(axis, {-1, 2});
        if (kind == 3) x = x.flatten(std::min(axis, other), std::max(axis, other));
        if (kind == 4 && axis != other) x = diagonal(x, 0, axis, other);
        if (kind == 5 && x.dim() < 5) {
          Shape wider = (x = x.unsqueeze(axis)).shape();
          wider[axis] = 2, x = x.expand(wider);
        }
      }
      return x;
    };
    const Tensor x = arange(120, here()).view({4, 5, 6});
    EXPECT_TRUE(is_close(exported(keyed(chain), {{"x", x}})(x), chain(x))) << seed;
  }
}

TEST_P(SaveOnnx, WhatCannotBeExportedIsRefusedByNameAndChangesNothing) {
  const TensorDict example({{"x", randn({2, 6})}}, {2});
  const auto attempt = [&](const std::function<Tensor(const Tensor&)>& function) {
    exported(keyed(function), example);
  };
  std::ofstream(path) << "earlier";
  EXPECT_REFUSED(attempt([](const Tensor& x) { return cumprod(x, 1); }), "cumprod has no ONNX form");
  EXPECT_REFUSED(attempt([](const Tensor& x) { return x.sum().item<float>() > 0 ? x : -x; }), "on the host", "item()");
  EXPECT_REFUSED(attempt([](const Tensor& x) { return x[x > 0]; }), "mask");
  EXPECT_REFUSED(attempt([](const Tensor& x) { return stack(unbind(x)); }), "other batch sizes");
  EXPECT_REFUSED(attempt([](const Tensor& x) { return x / std::sqrt(x.size(0)); }), "from the batch size");
  EXPECT_REFUSED(attempt([](const Tensor& x) { return x.size(0) == 1 ? x : x - x.mean(0); }), "at a batch of 1",
                 "\"y\"");
  const Tensor state = zeros({6}, here());
  EXPECT_REFUSED(attempt([&](const Tensor& x) { return x + state.add_(1); }), "changes a tensor from outside");
  EXPECT_TRUE(is_close(state, zeros({6})));
  const nn::TensorDictModule norm(nn::BatchNorm1d(6), {"x"}, {"y"});
  EXPECT_REFUSED(exported(norm, example), "changes its", "eval()");
  EXPECT_EQ(norm.state_dict().items().back().value.item<int>(), 0);
  EXPECT_REFUSED(exported(norm, {{"z", ones({2, 6})}}), "\"x\"", "\"z\"");
  EXPECT_EQ(contents(path), "earlier");

  // What no output needs, or no input changes, need have no form.
  const Tensor factors = rand({6}, {.device = device()});
  expect_same([&](const Tensor& x) {
    return cumprod(x, 1), randn_like(x), x * cumprod(factors, 0) + factors.sum().item<float>();
  });
}

}  // namespace
}  // namespace sheaf::test
