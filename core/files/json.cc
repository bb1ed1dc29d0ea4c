#include "core/files/json.h"

#include <algorithm>
#include <vector>

#include "core/base/fail.h"

namespace sheaf::detail {
namespace {

class Checker : public Json::json_sax_t {
 public:
  Checker(int most_levels, const char* what) : most_levels_(static_cast<std::size_t>(most_levels)), what_(what) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    keys_.push_back(name);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("{} is not valid JSON, at its byte {}", what_, position);
  }

 private:
  bool enter() {
    if (starts_.size() == most_levels_) fail("{} nests more than {} deep", what_, most_levels_);
    starts_.push_back(std::ssize(keys_));
    return true;
  }

  bool leave() {
    const auto first = keys_.begin() + starts_.back();
    std::sort(first, keys_.end());
    if (const auto twice = std::adjacent_find(first, keys_.end()); twice != keys_.end())
      fail(R"({} has the key "{}" twice)", what_, *twice);
    keys_.erase(first, keys_.end());
    starts_.pop_back();
    return true;
  }

  std::size_t most_levels_;
  const char* what_;
  /// Those of all open objects, and where each level's start.
  std::vector<std::string> keys_;
  std::vector<std::ptrdiff_t> starts_;
};

}  // namespace

Json parse_json(std::string_view text, int most_levels, const char* what, const Json::parser_callback_t& callback) {
  Checker checker(most_levels, what);
  Json::sax_parse(text, &checker);
  return Json::parse(text, callback);
}

std::string read_json_text(const InputFile& file) {
  constexpr std::uint64_t largest = 20'000'000;
  if (file.size() > largest) fail("it has {} bytes of JSON, over the limit of {}", file.size(), largest);
  return file.start(file.size());
}

Shape parse_shape(const Json& json) {
  if (!json.is_array()) fail("a shape must be a list of sizes");
  Shape shape;
  for (const Json& size : json) {
    if (!size.is_number_unsigned() || size.get<std::int64_t>() < 0) fail("{} is not a size", size.dump().substr(0, 40));
    shape.push_back(size.get<std::int64_t>());
  }
  return shape;
}

const std::string& checked_text(const std::string& text) {
  try {
    Json(text).dump();
  } catch (const Json::exception&) {
    fail("the text {} is not UTF-8; keep raw bytes in a u8 tensor",
         Json(text.substr(0, 80)).dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return text;
}

}  // namespace sheaf::detail
