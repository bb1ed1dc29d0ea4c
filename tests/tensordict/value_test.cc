#include <sheaf/value.h>

#include <array>
#include <map>

#include "tests/support/records.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

TEST(Values, KeepTheirTypes) {
  EXPECT_TRUE(Value().is_none() && Value(Tensor()).is_none());
  EXPECT_TRUE(Value(true).is<bool>() && Value(3U).is<std::int64_t>() && Value(3.F).is<double>() &&
              Value("x").is<std::string>());
  EXPECT_EQ(Value(3).as<double>(), 3);
  EXPECT_TRUE(Value(1) == 1.0 && Value("1") != 1 && Value(ones({2})) == ones({2}) && Value(ones({2})) != ones({1}));
  EXPECT_TRUE(has_values(Value(ones({1})) * Value(3) + 1, {4}));
  EXPECT_REFUSED(Value(2.5).as<int>(), "a double", "an integer");
  EXPECT_REFUSED(Value(300).as<std::uint8_t>(), "300", "255");
  EXPECT_REFUSED(Value(~0ULL), "18446744073709551615");
  EXPECT_REFUSED(Value("x").as<Tensor>(), "a string", "a Tensor");
  EXPECT_REFUSED(Value("x") + ones({1}), "a string");
  EXPECT_REFUSED(Value(ones({2}))[0], "a Tensor", "a List or a Tuple");
}

TEST(Values, ConvertToAndFromStandardContainersAndStructs) {
  using Nested = std::map<std::string, std::vector<std::pair<int, std::optional<std::string>>>>;
  const Nested nested = {{"k", {{1, "one"}, {2, std::nullopt}}}};
  const Value value = nested;
  EXPECT_EQ(to_string(value), R"({"k": [(1, "one"), (2, none)]})");
  EXPECT_EQ(value.as<Nested>(), nested);
  EXPECT_EQ(value["k"][-1][0], 2);
  EXPECT_EQ((Value(std::vector{true, false}).as<std::array<bool, 2>>()), (std::array{true, false}));
  EXPECT_REFUSED((value["k"].unpack<Value, Value, Value>()), "2 elements", "not 3");
  EXPECT_REFUSED(value["k"][2], "position 2");
  EXPECT_REFUSED(value["kk"], "kk", R"(did you mean "k")");

  const auto record = Value(std::vector{user::Record{{1, 2}, ones({2})}})[0].as<user::Record>();
  EXPECT_EQ(record.a, std::vector({1, 2}));
  EXPECT_TRUE(has_values(record.v, {1, 1}));
}

TEST(Values, CanTakeOnTheirOwnParts) {
  Value value = List::of(List::of("inner"));
  value = (*value.get_if<List>())[0];
  EXPECT_EQ(value, List::of("inner"));
}

TEST(Values, RefuseNestingPastTheLimit) {
  Value value = 0;
  for (int depth = 0; depth < max_depth; ++depth) value = List::of(value);
  EXPECT_REFUSED(Tuple::of(value), "64 deep");
  EXPECT_REFUSED((Dict{{"k", value}}), "64 deep");
  std::string path = "k";
  for (int depth = 0; depth < 100'000; ++depth) path += "/k";
  TensorDict td;
  EXPECT_REFUSED(td.set(path, 1), "64 deep");
}

TEST(Dicts, KeepTheirOrderAtAnySize) {
  Dict dict;
  for (int i = 100; i > 0; --i) dict.set(std::to_string(i), i);
  Dict copy = dict;
  copy.set("new", 0);
  EXPECT_TRUE(copy.erase("50") && !copy.erase("50"));
  dict.set("100", -1);
  EXPECT_EQ(dict.begin()->value, -1);
  EXPECT_TRUE(dict["50"] == 50 && !dict.contains("new"));
  EXPECT_TRUE(copy["49"] == 49 && copy["new"] == 0 && copy["100"] == 100 && copy.size() == 100);
  EXPECT_EQ((Dict{{"a", 1}, {"b", 2}}), (Dict{{"b", 2}, {"a", 1}}));
  EXPECT_REFUSED((Dict{{"a", 1}, {"a", 2}}), "twice");
}

}  // namespace
}  // namespace sheaf::test
