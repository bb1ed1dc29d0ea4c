#include <sheaf/parallel.h>

#include "tests/parallel/devices.h"
#include "tests/support/properties.h"
#include "tests/support/records.h"

namespace sheaf::test {
namespace {

using parallel::gather, parallel::scatter;
namespace rules = parallel::rules;

SHEAF_SUITE_ON_EACH_BACK_END(ScatterGather);

Tensor on(Device device, std::initializer_list<float> list) { return tensor(list, {.device = device}); }

TEST_P(ScatterGather, ShardsDifferByAtMostOneRow) {
  NEED_DEVICES(four, 4);
  const auto shards = scatter(
      Dict{{"x", arange(6.0)}, {"gain", 5}, {"unit", scalar(2.F)}, {"ids", std::vector{0, 1, 2, 3, 4, 5}}}, four);
  ASSERT_EQ(shards.size(), 4U);
  EXPECT_EQ(shards[1], (Dict{{"x", tensor({2, 3})}, {"gain", 5}, {"unit", scalar(2)}, {"ids", List::of(2, 3)}}));
  EXPECT_EQ(shards[2]["ids"], List::of(4));
  EXPECT_EQ(shards[3]["unit"].as<Tensor>().device(), four[3]);
  EXPECT_EQ(scatter(zeros({1}), four).size(), 1U);
  EXPECT_EQ(scatter(zeros({0}), four).size(), 1U);
  EXPECT_EQ(scatter("no rows at all", four).size(), 4U);
}

TEST_P(ScatterGather, NoRowIsDropped) {
  NEED_DEVICES(two, 2);
  const Dict uneven = {{"x", zeros({4})}, {"k", zeros({1})}};
  EXPECT_REFUSED(scatter(uneven, two), "\"k\" has 1 rows", "\"x\" has 4");
  EXPECT_REFUSED(scatter(Tuple::of(zeros({4}), Dict{{"ids", List::of(1)}}), two), "\"1/ids\"");
  EXPECT_REFUSED(scatter(uneven, two, {.dim = 1}), "\"x\"", "no axis 1");
  EXPECT_EQ(scatter(uneven, two, {.rules = {{"k", rules::copy()}}})[1], (Dict{{"x", zeros({2})}, {"k", zeros({1})}}));
}

TEST_P(ScatterGather, RulesChooseAnotherAxisOrAFunction) {
  NEED_DEVICES(two, 2);
  const Tensor h = arange(64.0).view({2, 4, 8});
  const Dict input = {{"x", zeros({4, 5, 3})}, {"state", Tuple::of(h, h)}};
  const std::vector<parallel::PathRule> by_axis = {{"state", rules::axis(1)}};
  const auto shards = scatter(input, two, {.rules = by_axis});
  EXPECT_EQ(shards[1]["x"].as<Tensor>().shape(), Shape({2, 5, 3}));
  EXPECT_EQ(shards[1]["state"][0], h.narrow(1, 2, 2));
  EXPECT_EQ(gather(shards, two[0], {.rules = by_axis}), input);

  const parallel::Rule rows_of_each = [](const parallel::Whole& whole) {
    return std::vector<Value>(whole.sizes.begin(), whole.sizes.end());
  };
  const auto counted = scatter(Dict{{"x", zeros({3})}, {"n", none}, {"layers", List::of(arange(3))}}, two,
                               {.rules = {{"n", rows_of_each}, {"layers", rules::zip()}}});
  EXPECT_EQ(counted[1], (Dict{{"x", zeros({1})}, {"n", 1}, {"layers", List::of(tensor({2}))}}));
  EXPECT_REFUSED(scatter(input, two, {.rules = {{"state", rules::axis(1)}, {"stat", rules::copy()}}}), "\"stat\"",
                 "nothing at that path");
  EXPECT_REFUSED(scatter(input, two, {.rules = {{"x", rules::sum()}}}), "\"x\"", "one for gather");
}

TEST_P(ScatterGather, EachKindOfNodeJoinsItsOwnWay) {
  NEED_DEVICES(two, 2);
  const Tensor inside = on(two[1], {4}).requires_grad_();
  const Value merged = gather({Dict{{"loss", scalar(1.F).to(two[0])},
                                    {"words", List::of(List::of("a", "b"))},
                                    {"pair", Tuple::of(on(two[0], {1}), none)},
                                    {"n", 2}},
                               Dict{{"n", 1},
                                    {"pair", Tuple::of(on(two[1], {2, 3}), none)},
                                    {"words", List::of(inside, "c")},
                                    {"loss", scalar(2.F).to(two[1])}}},
                              two[0]);
  EXPECT_EQ(merged, (Dict{{"loss", tensor({1, 2})},
                          {"words", List::of(List::of("a", "b"), inside, "c")},
                          {"pair", Tuple::of(tensor({1, 2, 3}), none)},
                          {"n", List::of(2, 1)}}));
  EXPECT_EQ(merged["words"][1].as<Tensor>().device(), two[0]);
  (merged["words"][1] * 3).backward();
  EXPECT_TRUE(has_values(inside.grad(), {3}));

  const auto record = gather({user::Record{{1, 2}, on(two[0], {10, 20})}, user::Record{{3}, on(two[1], {30})}}, two[0])
                          .as<user::Record>();
  EXPECT_EQ(record.a, std::vector({1, 2, 3}));
  EXPECT_TRUE(has_values(record.v, {10, 20, 30}));
}

TEST_P(ScatterGather, GatherRulesReplaceTheDefault) {
  NEED_DEVICES(two, 2);
  const auto part = [](Device device, float x, const char* tag, const List& ragged) {
    const Dict stats = {{"loss", on(device, {x})}, {"count", static_cast<int>(x)}, {"tag", tag}};
    return Dict{{"train", stats}, {"test", stats}, {"ragged", ragged}};
  };
  const std::vector<Value> parts = {part(two[0], 3, "x", List::of(List::of(1, 2), List::of(3))),
                                    part(two[1], 6, "y", List::of(List::of(4), List::of(5, 6)))};
  const parallel::Rule last = [](const parallel::Parts& given) { return given.values.back(); };
  const Value merged = gather(parts, two[0],
                              {.rules = {{"train/tag", last},
                                         {"*/tag", rules::first()},
                                         {"train", rules::sum()},
                                         {"test", rules::mean()},
                                         {"ragged", rules::concat_at_depth(1)}},
                               .sizes = {3, 1}});
  EXPECT_EQ(merged["train"], (Dict{{"loss", tensor({9})}, {"count", 9}, {"tag", "y"}}));
  EXPECT_EQ(merged["test"], (Dict{{"loss", tensor({3.75})}, {"count", 3.75}, {"tag", "x"}}));
  EXPECT_EQ(merged["ragged"], List::of(List::of(1, 2, 4), List::of(3, 5, 6)));
  EXPECT_REFUSED(gather(parts, two[0], {.rules = {{"train", rules::sum()}}}), "train/tag", "a string");
  EXPECT_REFUSED(gather(parts, two[0], {.rules = {{"ragged", rules::zip()}}}), "ragged/0", "2 elements");
}

TEST(Gather, DisagreementsAreNamedWithTheirPath) {
  const auto with = [](Value first, Value second) {
    return gather({Dict{{"out", Dict{{"score", std::move(first)}}}}, Dict{{"out", Dict{{"score", std::move(second)}}}}},
                  {});
  };
  EXPECT_REFUSED(with(zeros({1}), "high"), R"("out/score" is a Tensor on replica 0 but a string on replica 1)");
  EXPECT_REFUSED(with(none, 1), "out/score", "none");
  EXPECT_REFUSED(with(zeros({1, 2}), zeros({1, 3})), "out/score", "[1, 2]", "[1, 3]");
  EXPECT_REFUSED(with(Dict(), Dict{{"extra", 1}}), "out/score/extra", "replica 0");
  EXPECT_REFUSED(with(TensorDict({{"x", zeros({1})}}, {1}), TensorDict({{"x", zeros({1, 2})}}, {1})), "out/score",
                 "\"x\"");
  EXPECT_REFUSED(gather({}, {}), "at least one");
}

TEST_P(ScatterGather, RulesReachIntoATensorDict) {
  NEED_DEVICES(two, 2);
  TensorDict td({{"x", arange(3)}, {"names", List::of("p", "q", "r")}}, {3});
  const std::vector<parallel::PathRule> as_rows = {{"names", rules::axis(0)}};
  EXPECT_EQ(scatter(td, two)[1]["names"], List::of("p", "q", "r"));
  const auto shards = scatter(td, two, {.rules = as_rows});
  EXPECT_EQ(shards[1]["names"], List::of("r"));
  EXPECT_EQ(gather(shards, two[0], {.rules = as_rows}), td);
  EXPECT_REFUSED(scatter(td, two, {.rules = {{"x", rules::copy()}}}), "\"x\"", "batch size [2]");
}

TEST_P(ScatterGather, GatherUndoesScatterForAnyTree) {
  NEED_DEVICES(four, 4);
  check_property([&] {
    const int rows = choose(0, 7);
    const Value whole =
        Tuple::of(any_tensordict({rows}, four[0]),
                  Dict{{"x", any_tensor({rows, 2}, four[0])}, {"ids", arange(rows).to_vector<int>()}}, none);
    require_equal(gather(scatter(whole, {four.begin(), four.begin() + choose(1, 4)}), four[1]), whole);
  });
}

}  // namespace
}  // namespace sheaf::test
