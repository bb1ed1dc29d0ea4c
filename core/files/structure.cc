#include "core/files/structure.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "core/files/json.h"
#include "core/ops/checks.h"
#include "core/tensordict/tree.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

constexpr int format_version = 1;
/// Each container takes up to three levels of JSON.
constexpr int most_levels = 3 * max_depth + 4;

class Encoder {
 public:
  explicit Encoder(Dict& tensors) : tensors_(tensors) {}

  Json encode(const TensorDict& td, const Trail& trail) {
    const Shape batch_size = td.batch_size();
    return {{"tensordict", encode(entries_of(td), trail)},
            {"batch_size", std::vector(batch_size.begin(), batch_size.end())}};
  }

 private:
  Json encode(const Dict& dict, const Trail& trail) {
    Json items = Json::array();
    for (const auto& [name, value] : dict)
      items.push_back(Json::array({checked_text(name), encode(value, trail / name)}));
    return items;
  }

  Json encode(const Value& value, const Trail& trail) {
    if (value.is_none()) return nullptr;
    if (value.is<bool>()) return value.as<bool>();
    if (value.is<std::int64_t>()) return value.as<std::int64_t>();
    if (const auto* real = value.get_if<double>()) {
      if (std::isfinite(*real)) return *real;
      return {{"real", std::isnan(*real) ? "nan" : (*real > 0 ? "inf" : "-inf")}};
    }
    if (const auto* text = value.get_if<std::string>()) return at_key(trail, [&] { return checked_text(*text); });
    if (const auto* tensor = value.get_if<Tensor>()) return encode(*tensor, trail.path());
    if (const auto* td = value.get_if<TensorDict>()) return encode(*td, trail);
    if (const auto* dict = value.get_if<Dict>()) return {{"dict", encode(*dict, trail)}};
    Json elements = Json::array();
    for (const Value& element : *sequence_of(value)) {
      const std::string position = std::to_string(elements.size());
      elements.push_back(encode(element, trail / position));
    }
    return {{value.is<Tuple>() ? "tuple" : (ValueAccess::is_per_row(value) ? "rows" : "list"), std::move(elements)}};
  }

  /// A tied tensor is stored under each of its names, because Python expects to find them all.
  Json encode(const Tensor& tensor, std::string name) {
    while (name == "__metadata__" || tensors_.contains(name)) name += '_';
    tensors_.set(name, tensor);
    Json json = {{"tensor", name}};
    const auto [first, last] = seen_.equal_range(impl(tensor).data);
    const auto twin = std::find_if(
        first, last, [&](const auto& old) { return has_same_elements(impl(tensors_[old.second]), impl(tensor)); });
    if (twin != last) {
      json["tied_to"] = twin->second;
    } else {
      seen_.emplace(impl(tensor).data, name);
    }
    return json;
  }

  Dict& tensors_;
  std::unordered_multimap<const void*, std::string> seen_;
};

/// Both are contiguous, and on one device.
bool is_copy(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.device().is_cuda()) return all((a == b) | (isnan(a) & isnan(b))).item<bool>();
  // The masks above would add to the peak memory.
  return std::memcmp(lend(impl(a), Use::read), lend(impl(b), Use::read), static_cast<std::size_t>(impl(a).bytes())) ==
         0;
}

class Decoder {
 public:
  explicit Decoder(const Dict& tensors) : tensors_(tensors), is_placed_(tensors.size()) {}

  Value decode(const Json& json) {
    if (json.is_null()) return none;
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_unsigned()) return json.get<std::uint64_t>();
    if (json.is_number_integer()) return json.get<std::int64_t>();
    if (json.is_number_float()) return json.get<double>();
    if (json.is_string()) return json.get<std::string>();
    if (json.contains("real")) return json["real"] == "nan" ? NAN : (json["real"] == "inf" ? INFINITY : -INFINITY);
    if (json.contains("tensor")) return decode_tensor(json);
    if (json.contains("list")) return List(decode_elements(json["list"]));
    if (json.contains("tuple")) return Tuple(decode_elements(json["tuple"]));
    if (json.contains("rows")) return ValueAccess::per_row(List(decode_elements(json["rows"])));
    if (json.contains("dict")) return decode_items(json["dict"]);
    const Dict items = decode_items(json.at("tensordict"));
    TensorDict td({}, parse_shape(json.at("batch_size")));
    for (const Item& item : items) insert_entry("its structure", td, item.key, item.value);
    return td;
  }

  bool has_placed(const Value& stored) const { return is_placed_[number_of(stored)]; }

 private:
  std::size_t number_of(const Value& stored) const {
    const auto is_earlier = [&](const Item& item) { return &item.value < &stored; };
    return static_cast<std::size_t>(std::partition_point(tensors_.begin(), tensors_.end(), is_earlier) -
                                    tensors_.begin());
  }

  std::vector<Value> decode_elements(const Json& json) {
    std::vector<Value> elements;
    for (const Json& element : json.get_ref<const Json::array_t&>()) elements.push_back(decode(element));
    return elements;
  }

  Dict decode_items(const Json& json) {
    Dict dict;
    for (const Json& item : json.get_ref<const Json::array_t&>())
      dict.set(item.at(0).get<std::string>(), decode(item.at(1)));
    return dict;
  }

  Tensor decode_tensor(const Json& json) {
    const auto name = json["tensor"].get<std::string>();
    const Value* stored = tensors_.find(name);
    if (stored == nullptr)
      fail(R"(its structure lists the tensor "{}", which it lacks; save it without the "{}" metadata)", name,
           structure_key);
    is_placed_[number_of(*stored)] = true;
    Tensor tensor = *stored;
    const Value* twin = json.contains("tied_to") ? tensors_.find(json["tied_to"].get<std::string>()) : nullptr;
    if (twin == nullptr) return tensor;
    // Another program may have changed one copy and kept the metadata.
    return is_copy(*twin, tensor) ? twin->as<Tensor>() : tensor;
  }

  const Dict& tensors_;
  std::vector<bool> is_placed_;
};

}  // namespace

std::string encode_structure(const TensorDict& td, Dict& tensors) {
  return Json{{"version", format_version}, {"root", Encoder(tensors).encode(td, {})}}.dump();
}

TensorDict decode_structure(const std::string* text, const Dict& tensors) {
  Decoder decoder(tensors);
  TensorDict td;
  if (text != nullptr) {
    const Json json = parse_json(*text, most_levels, "its structure");
    try {
      if (json.at("version") != format_version) {
        fail("it has format version {}, and this sheaf reads version {}; upgrade sheaf", json["version"].dump(),
             format_version);
      }
      td = decoder.decode(json.at("root")).as<TensorDict>();
    } catch (const Json::exception& error) {
      fail(R"(its "{}" metadata is damaged: {})", structure_key, error.what());
    }
  }
  for (const auto& [name, tensor] : tensors) {
    if (decoder.has_placed(tensor)) continue;
    if (find_entry(td, name) != nullptr)
      fail(R"(the name "{}" is both a tensor and the start of another's path)", name);
    insert_entry("its names clash", td, name, tensor);
  }
  return td;
}

}  // namespace sheaf::detail
