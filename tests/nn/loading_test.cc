#include <sheaf/sheaf.h>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Loading);

TEST_P(Loading, ReturnsTheKeysThatItPassedOver) {
  const nn::Linear layer(2, 1, {.device = device()});
  const auto keys = layer.load_state_dict({{"weight", ones({1, 2})}, {"gain", ones({1})}}, {.strict = false});
  EXPECT_EQ(keys.missing_keys, Keys{"bias"});
  EXPECT_EQ(keys.unexpected_keys, Keys{"gain"});
  EXPECT_TRUE(has_values(layer.weight, {1, 1}));
  EXPECT_EQ(layer.load_state_dict({{"other", ones({1})}}, {.strict = false}).missing_keys, (Keys{"weight", "bias"}));
}

TEST_P(Loading, NamesAPrefixAndTheCallThatDropsIt) {
  const nn::Linear layer(2, 1, {.device = device()});
  double value = 0;
  for (const std::string prefix : {"_orig_mod.", "module.", "module._orig_mod.", "agent.actor.", "model/"}) {
    const TensorDict state = {{prefix + "weight", full({1, 2}, ++value)}, {prefix + "bias", ones({1})}};
    for (const bool strict : {false, true})
      EXPECT_REFUSED(layer.load_state_dict(state, {strict}), "nn::without_prefix(state, \"" + prefix + "\")");
    layer.load_state_dict(nn::without_prefix(state, prefix));
    EXPECT_TRUE(has_values(layer.weight, {value, value}));
  }
  // Only one part was compiled.
  const nn::Sequential net{nn::Linear(1, 1, {.bias = false}), nn::Linear(1, 1, {.bias = false})};
  const TensorDict mixed = {{"0.weight", ones({1, 1})}, {"1._orig_mod.weight", ones({1, 1})}};
  EXPECT_REFUSED(net.load_state_dict(mixed, {.strict = false}), "prefix \"_orig_mod.\"");
  EXPECT_TRUE(net.load_state_dict(nn::without_prefix(mixed, "_orig_mod.")).missing_keys.empty());
  EXPECT_REFUSED(net.load_state_dict({{"weight", ones({1, 1})}}, {.strict = false}), "lack the prefix \"0.\"");
  EXPECT_REFUSED(net.load_state_dict({{"module.0._orig_mod.weight", ones({1, 1})}}, {.strict = false}),
                 "but for prefixes");
  EXPECT_REFUSED(net.load_state_dict({{"0/weight", ones({1, 1})}}, {.strict = false}), "flatten_keys");
  // A tensor that would not fit is another layer's.
  EXPECT_NO_THROW(
      net.load_state_dict({{"0.weight", ones({1, 1})}, {"1.module.weight", ones({5, 7})}}, {.strict = false}));
  EXPECT_EQ(nn::without_prefix({{"actor.module.weight", 1}}, "module.").keys(), Keys{"actor.module.weight"});
  EXPECT_REFUSED(nn::without_prefix({{"a", 1}, {"module.a", 2}}, "module."), "two keys would become \"a\"");
}

TEST_P(Loading, RefusesTwoValuesForATiedWeight) {
  const nn::Linear layer(1, 1, {.bias = false, .device = device()});
  const nn::Sequential tied{layer, layer};
  tied.load_state_dict({{"0.weight", full({1, 1}, 3.0)}, {"1.weight", full({1, 1}, 3.0)}});
  EXPECT_REFUSED(tied.load_state_dict({{"0.weight", ones({1, 1})}, {"1.weight", zeros({1, 1})}}), "load_state_dict",
                 "\"0.weight\" and \"1.weight\"");
  EXPECT_TRUE(has_values(layer.weight, {3}));
}

TEST_P(Loading, AnOptimizerChecksTheNamesThatItWasGiven) {
  const nn::Parameter a(values({1})), b(values({2}));
  optim::Adam named(TensorDict({{"a", a}, {"again", a}, {"b", b}})), swapped(TensorDict({{"b", b}, {"a", a}})),
      plain({a, b});
  (a * b).backward();
  named.step();
  const TensorDict state = named.state_dict();
  EXPECT_EQ(state.get("0/names"), List::of("a", "b"));
  EXPECT_REFUSED(swapped.load_state_dict(state), "parameter 0 of group 0 is \"b\", but the state's is \"a\"");
  // Without names on one side, the order counts, and the optimizer keeps its own.
  plain.load_state_dict(state);
  named.load_state_dict(plain.state_dict());
  EXPECT_EQ(Value(named.state_dict()), state);
  EXPECT_TRUE(optim::SGD(nn::Linear(1, 1).named_parameters()).state_dict().contains("0/names"));
  EXPECT_TRUE(optim::AdamW(nn::Linear(1, 1).named_parameters(), {.lr = 1}).state_dict().contains("0/names"));
}

TEST(Slips, TheSummaryMarksTies) {
  const nn::Linear layer(4, 4);
  const std::string summary = to_string(nn::Sequential{layer, nn::clone(layer), layer});
  EXPECT_NE(summary.find("1: Linear(4, 4)\n  2: Linear(4, 4), weight tied to 0.weight, bias tied to 0.bias\n40 "),
            summary.npos)
      << summary;
}

TEST(Slips, ALayerThatIsNotNamedIsFound) {
  const nn::Linear named(2, 2), forgotten(2, 1, {.bias = false});
  const auto leaves = nn::unnamed_leaves(named, forgotten(named(ones({2}))) + forgotten(ones({2})));
  ASSERT_EQ(leaves.size(), 1U);
  EXPECT_TRUE(leaves[0].is_same(forgotten.weight));
  EXPECT_TRUE(nn::unnamed_leaves(named, named(ones({2}))).empty());
  EXPECT_REFUSED(nn::unnamed_leaves(named, ones({})), "does not require a gradient");
}

TEST(Slips, GaeNamesTheAxisOfTime) {
  const Tensor x = ones({5, 2, 1}), done = zeros({5, 2}) > 0;
  EXPECT_REFUSED(gae(x, x, x, done, done), "done has shape [5, 2]", "time_dim");
}

}  // namespace
}  // namespace sheaf::test
