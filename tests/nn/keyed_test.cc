#include "tests/support/multimodal.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Keyed);

nn::TensorDictModule increment(Key from, Key into) {
  return {[](const Tensor& x) { return x + 1; }, {std::move(from)}, {std::move(into)}};
}

TEST_P(Keyed, KeysMayChangeBetweenCalls) {
  const Tensor a = values({1}), b = values({3});
  Multimodal model;
  const nn::DispatchOptions keys = {.source = [&] { return model.in_keys(); }, .dest = {"c", "d"}};
  const auto method = nn::dispatch(std::bind_front(&Multimodal::forward, &model), keys);
  const auto lambda = nn::dispatch([&](TensorDict& td) { model.forward(td); }, keys);
  for (const nn::KeyedModule* module : std::initializer_list<const nn::KeyedModule*>{&model, &method, &lambda}) {
    model.reads = {"a", "z"};
    EXPECT_EQ((*module)(a, b), Tuple::of(values({0}), values({9})));
    model.reads = {"a", "b"};
    EXPECT_EQ((*module)(a, arg("b") = b)[1], values({6}));
    model.reads = {"a"};
    EXPECT_TRUE((*module)(a)[1].is_none());
  }
}

TEST_P(Keyed, ALoneTensorDictIsFilled) {
  TensorDict td({{"a", values({1})}, {"b", values({3})}}, {1});
  EXPECT_TRUE(has_values(Multimodal()(TensorDict(td))["d"], {6}));
  EXPECT_FALSE(td.contains("d"));
  EXPECT_EQ(&Multimodal()(td), &td);
  EXPECT_TRUE(has_values(td["d"], {6}));
  EXPECT_TRUE(has_values(nn::Sequential{increment("a", "b"), increment("b", "c")}(td)["c"], {3}));
}

TEST_P(Keyed, PlainArgumentsGiveWhatATensorDictWould) {
  const Tensor a = values({1}), b = values({3});
  const auto swap = [](const Tensor& x, const Tensor& y) { return std::pair(y, x); };
  const nn::TensorDictModule both(swap, {"a", "b"}, {"c", "d"});
  EXPECT_EQ(both(a, b), Tuple::of(b, a));
  EXPECT_EQ(both.select_out_keys({"d"})(a, b), a);
  EXPECT_EQ(nn::TensorDictModule(swap, {"a", "a"}, {"c", "d"})(b), Tuple::of(b, b));
  EXPECT_EQ(nn::TensorDictModule(swap, {"a", "b"}, {"c", "c"})(a, b), Tuple::of(a, a));
  EXPECT_REFUSED(nn::TensorDictModule(swap, {"a", "b"}, {"c"})(a, b), "2 results");
  const auto named = [](const Tensor& x) { return Dict{{"d", x}, {"c", -x}}; };
  EXPECT_EQ(nn::TensorDictModule(named, {"a"}, {"c", "d"})(a), Tuple::of(-a, a));

  struct Doubled : nn::TensorDictModule {
    Doubled() : TensorDictModule(increment("a", "b")) {}
    void forward(TensorDict& td) const override { TensorDictModule::forward(td.set("a", 2 * td["a"])); }
  };
  EXPECT_EQ(Doubled()(b), values({7}));
}

TEST_P(Keyed, TheBatchSizeIsNeverGuessed) {
  const auto columns = nn::dispatch(
      [](TensorDict& td) {
        td.set("y", td["x"][{Slice(), Slice(0, 2)}]).set("dims", td.batch_dims());
      },
      {{"x"}, {"y", "dims"}});
  const Tensor x = zeros({4, 3}, here());
  EXPECT_EQ(columns(x), Tuple::of(zeros({4, 2}), 0));
  EXPECT_EQ(columns(x, arg("batch_size") = Shape{4})[1], 1);
  EXPECT_REFUSED(columns(x, arg("batch_size") = Shape{3}), "\"x\"", "[3]");
}

TEST(Dispatch, ArgumentsBindAsInPython) {
  const auto minus = [](TensorDict& td) { td.set("out", td.get("next/obs").as<int>() - td.get("bonus").as<int>()); };
  const auto f = nn::dispatch(minus, {.source = {"next/obs", "bonus"}, .dest = {"out"}});
  EXPECT_EQ(f(5, 2), 3);
  EXPECT_EQ(f(arg("bonus") = 2, arg("next/obs") = 5), 3);
  EXPECT_EQ(f(arg("bonus") = 2, arg("next_obs") = 5), 3);
  const char* listed = R"("next/obs", "bonus")";
  EXPECT_REFUSED(f(5), "\"bonus\" is missing", listed);
  EXPECT_REFUSED(f(5, 2, arg("bonus") = 2), "twice", listed);
  EXPECT_REFUSED(f(5, 2, 1), "3 arguments", listed);
  EXPECT_REFUSED(f(5, arg("bonsu") = 2), "bonsu", "did you mean", listed);
  EXPECT_REFUSED(f(arg("next_obs") = 5, 2), "follows a named one");
  EXPECT_REFUSED(nn::dispatch(minus, {{"next/obs", "bonus"}, {"uot"}})(5, 2), "uot", "not written");

  const auto clash = nn::dispatch([](TensorDict&) {}, {{"a/b", "a_b", "c/d_e", "c_d/e"}, {"a/b", "a_b"}});
  EXPECT_EQ(clash(1, arg("a_b") = 2, arg("c/d_e") = 0, arg("c_d/e") = 0), Tuple::of(1, 2));
  EXPECT_REFUSED(clash(1, 2, 3, arg("c_d_e") = 4), "c_d_e", "several keys");
}

TEST_P(Keyed, AModulesResultsGoToItsOutKeys) {
  const auto two = [](const Tensor& x) { return std::tuple(x + 1, x.sum()); };
  TensorDict td({{"x", values({1, 2})}}, {2});
  EXPECT_REFUSED(nn::TensorDictModule(two, {"x"}, {"y"})(td), "2 results", "\"y\"");
  EXPECT_REFUSED(nn::TensorDictModule(two, {"x"}, {"y", "total"})(td), "total", "batch size [2]");
  EXPECT_REFUSED(nn::TensorDictModule(two, {"w"}, {"y", "_"})(td), "\"w\"");
  EXPECT_EQ(td.keys(), Keys({"x"}));
  nn::TensorDictModule(two, {"x"}, {"y", "total"}).select_out_keys({"y"})(td);
  nn::TensorDictModule([](const Tensor& x) { return Dict{{"q", -x}, {"p", x}}; }, {"y"}, {"p", "q"})(td);
  EXPECT_EQ(td.keys(), Keys({"x", "y", "p", "q"}));
  EXPECT_TRUE(has_values(td["q"], {-2, -3}));
  EXPECT_EQ(nn::TensorDictModule([] { return List::of("a", "b"); }, {}, {"id"})(td)[1].get("id"), "b");
  EXPECT_REFUSED(nn::TensorDictModule([&](const Tensor& x) { return Tuple::of(x, two(x)); }, {"x"}, {"y", "state"})(td),
                 "state", "a key of its own");
}

TEST_P(Keyed, ChainsWorkOutTheirKeysAndCanBeCut) {
  const nn::TensorDictSequential chain{increment("a", "h"), increment("b", "side"), increment("h", "out")};
  EXPECT_EQ(chain.in_keys(), Keys({"a", "b"}));
  EXPECT_EQ(nn::TensorDictSequential(increment("a", "n/x"), increment("n", "y")).in_keys(), Keys({"a", "n"}));
  EXPECT_EQ(chain.out_keys(), Keys({"h", "side", "out"}));
  EXPECT_EQ(chain(values({1}), values({5}))[2], values({3}));
  EXPECT_EQ(chain.select_out_keys({"out"})(TensorDict({{"a", values({1})}, {"b", values({5})}})).keys(),
            Keys({"a", "b", "out"}));
  EXPECT_EQ(chain.select_subsequence({.out_keys = Keys{"out"}}).out_keys(), Keys({"h", "out"}));
  EXPECT_EQ(chain.select_subsequence({.in_keys = Keys{"h"}})(values({1})), values({2}));
  EXPECT_REFUSED(chain.select_out_keys({"uot"}), "uot", "\"out\"");
  EXPECT_REFUSED(chain.select_subsequence({.in_keys = Keys{"z"}}), "\"z\"");
  EXPECT_REFUSED(nn::TensorDictSequential(nn::Tanh()), "Tanh", "TensorDictModule");
}

TEST_P(Keyed, AProbabilisticModuleSamplesInTrainingAndIsGreedyAfter) {
  const nn::ProbabilisticTensorDictModule<dist::TanhNormal> act({"loc", "scale"}, "action", {.return_log_prob = true},
                                                                {.high = 3, .event_dims = 1});
  TensorDict td({{"loc", zeros({50, 2}, here()).requires_grad_()}, {"scale", full({50, 2}, 0.5, here())}}, {50});
  act(td);
  EXPECT_GT(td["action"].std().item<double>(), 0.3);
  EXPECT_TRUE(td["action"].requires_grad());
  EXPECT_TRUE(is_close(td["action_log_prob"], act.get_dist(td).log_prob(td["action"]), {1e-4, 1e-5}));
  act.eval();
  EXPECT_TRUE(is_close(act(td)["action"], ones({50, 2})));

  using Chooser = nn::ProbabilisticTensorDictModule<dist::Categorical>;
  const Tensor logits = values({0, 1, 50});
  EXPECT_TRUE(has_values(Chooser({"logits"}, "choice")(logits), {2}));
  EXPECT_TRUE(has_values(
      Chooser({"logits", "mask"}, "choice", {.interaction = nn::Interaction::greedy})(logits, logits < 9), {1}));
  EXPECT_TRUE(has_values(
      Chooser({"mask", "probs"}, "choice").get_dist(TensorDict({{"probs", logits}, {"mask", logits < 9}})).probs(),
      {0, 1, 0}));
  EXPECT_REFUSED(nn::ProbabilisticTensorDictModule<dist::Normal>({"loc"}, "action"), "loc and scale");
}

}  // namespace
}  // namespace sheaf::test
