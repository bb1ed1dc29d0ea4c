#include <sheaf/sheaf.h>

#include <algorithm>
#include <atomic>
#include <sstream>
#include <valarray>

#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Edits);

TEST_P(Edits, AWriteReadsTheOldValuesOfEveryTensor) {
  TensorDict td;
  const auto after = [&](const std::function<void()>& write) {
    td = TensorDict({{"a", values({2})}, {"b", values({6})}}, {1});
    write();
    return cat({td["a"], td["b"]});
  };
  const auto swapped = [&] { return TensorDict({{"a", td["b"]}, {"b", td["a"]}}, {1}); };
  EXPECT_TRUE(has_values(after([&] { td.update_(swapped()); }), {6, 2}));
  EXPECT_TRUE(has_values(after([&] { td.div_(td["a"]); }), {1, 3}));
  EXPECT_TRUE(has_values(after([&] { td.sub_(td["a"][0]); }), {0, 4}));
  EXPECT_TRUE(has_values(after([&] { td.add_(swapped()); }), {8, 8}));
  EXPECT_TRUE(has_values(after([&] { td.lerp_(swapped(), td["a"]); }), {10, -2}));
  EXPECT_TRUE(has_values(after([&] { td.set_at(0, swapped()[0]); }), {6, 2}));
  EXPECT_TRUE(has_values(after([&] { td.set_at(Slice(), swapped()); }), {6, 2}));

  TensorDict rows({{"at", tensor({1, 0}, here(DType::i64))}, {"x", values({0, 0})}}, {2});
  rows.set_at(rows["at"], TensorDict({{"at", tensor({1, 0}, here(DType::i64))}, {"x", values({5, 7})}}, {2}));
  EXPECT_TRUE(has_values(rows["x"], {7, 5}));
}

TEST_P(Edits, TensorsThatOverlapAreEachWrittenFromTheirOldValues) {
  const Tensor frames = values({2, 4, 6, 8});
  TensorDict({{"obs", frames[Slice(0, 3)]}, {"next/obs", frames[Slice(1, 4)]}}, {3}).div_(2);
  EXPECT_TRUE(has_values(frames, {1, 2, 3, 4}));
}

TEST_P(Edits, OneTensorUnderTwoKeysTakesOneValue) {
  const Tensor shared = values({0});
  TensorDict td({{"obs", shared}, {"next/obs", shared}}, {1});
  const TensorDict step({{"obs", values({1})}, {"next/obs", values({2})}}, {1});
  EXPECT_REFUSED(td.update_(step), "update_", "\"obs\" and \"next/obs\" are one tensor");
  EXPECT_REFUSED(td.set_at(0, step[0]), "set_at", "\"obs\" and \"next/obs\" are one tensor");
  EXPECT_REFUSED(td.lerp_(step, 0.5), "lerp_", "are one tensor");
  EXPECT_TRUE(has_values(shared, {0}));
}

TEST(LargeDicts, KeepTheirOrderThroughErasuresAndCopies) {
  check_property([] {
    Dict dict, copy;
    std::vector<int> order, copied;
    const auto require_order = [](const Dict& actual, const std::vector<int>& expected) {
      require_equal(actual.size(), expected.size());
      for (std::size_t i = 0; i < expected.size(); ++i)
        require(testing::AssertionResult(actual.find(std::to_string(expected[i])) == &actual.begin()[i].value));
    };
    for (int step = 0; step < 200; ++step) {
      if (step < 50 || order.empty() || choose(0, 3) == 0) {
        dict.set(std::to_string(order.emplace_back(step)), step);
      } else {
        const auto victim = order.begin() + choose(0, static_cast<int>(order.size()) - 1);
        dict.erase(std::to_string(*victim));
        order.erase(victim);
      }
      if (step % 37 == 0) copy = dict, copied = order;
      if (step % 10 == 0) require_order(dict, order), require_order(copy, copied);
    }
  });
}

TEST(TreeEdits, ThatAreRefusedChangeNothing) {
  TensorDict td({{"a", ones({2})}, {"c/d", ones({2, 3})}}, {2});
  const Value before = td;
  EXPECT_REFUSED(td.update({{"a", zeros({2})}, {"c/e", ones({3})}}), "update", "c/e");
  EXPECT_REFUSED(td.rename_key_("c/d", "a/d"), "rename_key_", "cannot go under");
  EXPECT_EQ(before, td);
  EXPECT_EQ(Value(td.exclude(Keys(9, "c/d"))), td.exclude({"c/d"}));
  EXPECT_EQ(td.rename_key_("a", "a/b").keys({.include_nested = true, .leaves_only = true}), (Keys{"c/d", "a/b"}));
}

TEST(Printing, SaysThatARowOfNumbersIsNoTensor) {
  TensorDict buffer({}, {2});
  buffer.set_at(0, {{"reward", 1.5}});
  EXPECT_NE(to_string(buffer).find("[1.5, none] (not a tensor, and slow; store scalar(x))"), std::string::npos)
      << buffer;
}

TEST(Printing, LeavesAnAtomicAlone) {
  std::ostringstream out;
  out << std::atomic<int>(7) << Shape(std::valarray{1, 2});
  EXPECT_EQ(out.str(), "7[1, 2]");
}

}  // namespace
}  // namespace sheaf::test
