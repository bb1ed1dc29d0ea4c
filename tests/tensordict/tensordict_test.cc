#include <sheaf/tensordict.h>

#include <thread>

#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(TensorDicts);

constexpr KeyOptions leaves = {.include_nested = true, .leaves_only = true};

TEST(TensorDictTrees, PathsNestAndCopiesShareOnlyTensors) {
  TensorDict td({{"next/obs", zeros({2})}, {"a.b", ones({2})}, {"info", Dict{{"tag", "x"}}}}, {2});
  EXPECT_EQ(td.keys(), Keys({"next", "a.b", "info"}));
  EXPECT_EQ(td.keys(leaves), Keys({"next/obs", "a.b", "info/tag"}));
  TensorDict copy = td;
  copy.set("next/reward", ones({2}));
  copy["next/obs"] += 5;
  EXPECT_FALSE(td.contains("next/reward"));
  EXPECT_TRUE(has_values(td.child("next")["obs"], {5, 5}));
  EXPECT_EQ(td.get("absent", 7), 7);

  td.update(TensorDict({{"next/done", ones({2})}})).rename_key_("a.b", "next/c");
  EXPECT_EQ(td.pop("info/tag"), "x");
  td.erase("info");
  EXPECT_EQ(td.keys(leaves), Keys({"next/obs", "next/done", "next/c"}));
}

TEST(TensorDictTrees, RefusalsNameTheKeyAndChangeNothing) {
  TensorDict td({{"next/obs", zeros({2})}, {"tag", "x"}}, {2});
  const TensorDict before = td;
  EXPECT_REFUSED(td["next/osb"], "next/osb", R"(did you mean "next/obs")");
  EXPECT_REFUSED(td["obs"], R"(did you mean "next/obs")");
  EXPECT_REFUSED(td["next"], "a TensorDict", "child()");
  EXPECT_REFUSED(td["tag"], "a string", "get()");
  EXPECT_REFUSED(td.set("new/x", zeros({3})), "new/x", "[3]", "[2]");
  EXPECT_REFUSED(td.set("tag/x", zeros({2})), "tag/x", "a string");
  EXPECT_REFUSED(td.set("a//b", 1), "a//b");
  EXPECT_REFUSED(td.set_rows("id", List::of(1)), "id", "1 values", "2 rows");
  EXPECT_REFUSED(td.update(TensorDict({{"fine", zeros({2})}, {"bad", zeros({1})}})), "bad");
  EXPECT_REFUSED(td.rename_key_("tag", "next"), "exists");
  EXPECT_REFUSED(td.select({"tga"}), "select", "tga");
  EXPECT_REFUSED(td.erase("tga"), "erase", "tga");
  EXPECT_REFUSED(td.set_batch_size({3}), "next", "[3]");
  EXPECT_REFUSED(td[2], "index 2", "size 2");
  EXPECT_REFUSED((td[{0, 0}]), "batch size is [2]");
  EXPECT_REFUSED(td.unbind(1), "unbind", "dim 1");
  EXPECT_REFUSED(td.apply([](const Tensor& x) { return x.sum(); }), "next/obs", "batch size");
  EXPECT_REFUSED(stack({td, td.exclude({"tag"})}), "tag", "part 1");
  EXPECT_REFUSED(cat({td, td.apply([](const Tensor& x) { return x.unsqueeze(1); })}), "next/obs", "[2, 1]");
  EXPECT_EQ(Value(td), before);
}

TEST(TensorDictTrees, FlatteningRefusesClashes) {
  for (const TensorDict& td : {TensorDict({{"o.p", 1}, {"o/p", 2}}), TensorDict({{"o/p", 2}, {"o.p", 1}})}) {
    EXPECT_REFUSED(td.flatten_keys("."), "o.p", "o/p");
    EXPECT_REFUSED(td.unflatten_keys("."), "o.p", "o/p");
  }
  EXPECT_REFUSED(TensorDict({{"o", 1}, {"o.p", 2}}).unflatten_keys(), "o/p");
}

TEST(TensorDictTrees, Print) {
  TensorDict td({{"next/obs", zeros({2, 3})}, {"gain", 2.0}}, {2});
  td.set_rows("id", List::of("p", "q"));
  EXPECT_EQ(to_string(td),
            "TensorDict(batch_size=[2])\n"
            "  next: TensorDict(batch_size=[2])\n"
            "    obs: f32 [2, 3] on cpu:0\n"
            "  gain: 2.0\n"
            "  id: per row [\"p\", \"q\"]");
}

TEST_P(TensorDicts, EntriesPairByKey) {
  const TensorDict a({{"p", values({1})}, {"q", values({10})}}), b({{"q", values({200})}, {"p", values({3})}});
  EXPECT_EQ(Value(a + b), TensorDict({{"p", values({4})}, {"q", values({210})}}));
  EXPECT_EQ(Value(a.consolidate() + b.consolidate()), a + b);
  EXPECT_TRUE(has_values(stack({a, b})["q"], {10, 200}));
  EXPECT_TRUE(has_values((12 / b - 1)["p"], {3}));
  a.lerp_(b, 0.5);
  EXPECT_EQ(Value(a), TensorDict({{"p", values({2})}, {"q", values({105})}}));
  a.update_(b.select({"q"}));
  a.sub_(b);
  EXPECT_EQ(Value(a), TensorDict({{"p", values({-1})}, {"q", values({0})}}));
  EXPECT_REFUSED(a + b.exclude({"p"}), "\"p\"", "second");
  EXPECT_REFUSED(a.add_(TensorDict({{"p", values({1})}, {"q", values({1, 2})}})), "\"q\"", "[2]");
  EXPECT_TRUE(has_values(a["p"], {-1}));
}

TEST_P(TensorDicts, ATiedTensorIsWrittenOnce) {
  const Tensor tied = values({1});
  TensorDict({{"a", tied}, {"b", tied.detach()}}).mul_(3);
  EXPECT_TRUE(has_values(tied, {3}));
}

TEST_P(TensorDicts, ATensorBroadcastsOverTheBatchAxes) {
  const TensorDict td({{"x", ones({2, 2}, here())}}, {2});
  EXPECT_TRUE(has_values((td * values({10, 100}))["x"], {10, 10, 100, 100}));
  EXPECT_REFUSED(td * ones({2, 2}, here()), "[2, 2]", "batch size [2]");
}

TEST_P(TensorDicts, ChildrenKeepTheirExtraBatchAxes) {
  const TensorDict td({{"c", TensorDict({{"x", ones({4, 3, 5}, here())}}, {4, 3})}}, {4});
  EXPECT_EQ(td.unbind(0)[1].child("c").batch_size(), Shape({3}));
  EXPECT_EQ(stack({td, td}).child("c").batch_size(), Shape({2, 4, 3}));
  EXPECT_EQ(td.select({"c/x"}).child("c").batch_size(), Shape({4, 3}));
  TensorDict buffer({}, {6, 4});
  buffer.set_at(0, td);
  EXPECT_EQ(buffer.child("c").batch_size(), Shape({6, 4, 3}));
  EXPECT_TRUE(has_values(buffer["c/x"].sum({1, 2, 3}), {60, 0, 0, 0, 0, 0}));
}

TEST_P(TensorDicts, IndicesApplyToTheBatchAxes) {
  const TensorDict td({{"x", zeros({2, 5, 7}, here())}}, {2, 5});
  const auto shapes = [](const TensorDict& part) { return std::pair(part.batch_size(), part["x"].shape()); };
  EXPECT_EQ(shapes(td[{ellipsis, 1}]), std::pair(Shape{2}, Shape{2, 7}));
  EXPECT_EQ(shapes(td[{0, ellipsis, none}]), std::pair(Shape{5, 1}, Shape{5, 1, 7}));
  EXPECT_EQ(shapes(td[{tensor({0, 1}), tensor({4, 2})}]), std::pair(Shape{2}, Shape{2, 7}));
  std::vector<Shape> sizes;
  for (const TensorDict& part : TensorDict({{"x", arange(10, here())}}, {10}).split(4))
    sizes.push_back(part.batch_size());
  EXPECT_EQ(sizes, (std::vector{Shape{4}, Shape{4}, Shape{2}}));
}

TEST_P(TensorDicts, OtherEntriesFollowTheirRows) {
  TensorDict td({{"x", values({10, 20, 30})}, {"task", "reach"}}, {3});
  td.set_rows("id", List::of("u", "v", "w"));
  const TensorDict picked = td.gather(0, tensor({1, 1, 0}, here(DType::i64)));
  EXPECT_EQ(picked.rows("id"), List::of("v", "v", "u"));
  EXPECT_TRUE(has_values(picked["x"], {20, 20, 10}));
  EXPECT_EQ(td[td["x"] > 15].rows("id"), List::of("v", "w"));
  EXPECT_EQ(td[2].get("id"), "w");
  EXPECT_EQ(stack({td[2], td[0]}).rows("id"), List::of("w", "u"));
  EXPECT_EQ(cat({td, td}).get("task"), "reach");

  TensorDict other = td[Slice(0, 1)];
  other.set("task", "push");
  EXPECT_EQ(cat({other, td[Slice(1, none)]}).rows("task"), List::of("push", "reach", "reach"));
  td.set_at(tensor({2}), other.set("note", 5));
  EXPECT_EQ(td.rows("id"), List::of("u", "v", "u"));
  EXPECT_EQ(td.rows("task"), List::of("reach", "reach", "push"));
  EXPECT_EQ(td.rows("note"), List::of(none, none, 5));
}

TEST_P(TensorDicts, ARowIsWrittenWholeOrNotAtAll) {
  TensorDict td({{"a", values({1, 1})}, {"d", values({9, 9})}}, {2});
  EXPECT_REFUSED(td.set_at(0, TensorDict({{"a", scalar(2.F)}})), "\"d\"");
  EXPECT_REFUSED(td.set_at(0, TensorDict({{"a", scalar(2.F)}, {"d", zeros({3})}})), "\"d\"", "[3]");
  EXPECT_REFUSED(td.set_at(tensor({0, 2}), td * 2), "index 2");
  EXPECT_TRUE(has_values(td["a"], {1, 1}));
  td.set_at(Slice(), TensorDict({{"d", scalar(3)}, {"a", scalar(2.0)}}));
  EXPECT_EQ(Value(td), TensorDict({{"a", values({2, 2})}, {"d", values({3, 3})}}, {2}));
}

TEST_P(TensorDicts, ConsolidatedTensorsMoveAsOneBuffer) {
  const TensorDict td(
      {{"a", arange(6).view({2, 3}).t()}, {"c/b", ones({3}, {.dtype = DType::f16})}, {"none", zeros({3, 0})}}, {3});
  const TensorDict moved = td.consolidate().to(device()).to("cpu:1");
  EXPECT_EQ(Value(moved), td);
  EXPECT_EQ(moved["c/b"].device(), Device::cpu(1));
  const TensorDict pair = TensorDict({{"p", ones({2})}, {"q", ones({2})}}).consolidate().to(device());
  EXPECT_EQ(pair["q"].data<float>() - pair["p"].data<float>(), 16);
  EXPECT_EQ(Value(td.consolidate()[Slice(1, none)].to(device())), td[Slice(1, none)]);
}

TEST_P(TensorDicts, AMoveToTheHostWaitsForTheDevice) {
  const TensorDict td({{"x", zeros({200'000}, here())}, {"y", zeros({3}, here())}});
  td.add_(7);
  std::vector<std::thread> readers;
  readers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    readers.emplace_back([&] {
      const TensorDict host = td.cpu();
      EXPECT_TRUE(all(host["x"] == 7).item<bool>() && all(host["y"] == 7).item<bool>());
    });
  }
  for (std::thread& reader : readers) reader.join();
}

TEST_P(TensorDicts, JoiningUndoesDividingForAnyTree) {
  check_property([] {
    const TensorDict td = any_tensordict(any_shape(2, 3, 1), device());
    const int dim = choose(-td.batch_dims(), td.batch_dims() - 1);
    require_equal(cat(td.split(choose(1, 3), dim), dim), td);
    require_equal(stack(td.unbind(dim), dim), td);
    require_equal(stack({td, td * 2}, dim).unbind(dim)[1], td * 2);
    require_equal(td.transpose(0, 1).flatten().reshape(td.transpose(0, 1).batch_size()).transpose(1, 0), td);

    const Tensor order = flip(arange(td.batch_size()[0]), 0);
    TensorDict written = td.clone();
    require_equal(written.set_at(order, td)[order], td);
  });
}

}  // namespace
}  // namespace sheaf::test
