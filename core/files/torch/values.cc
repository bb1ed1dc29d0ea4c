#include "core/files/torch/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "core/files/formats.h"
#include "core/tensordict/tree.h"

namespace sheaf::detail {
namespace {

using Kind = Pickled::Kind;

/// An object's attributes. One that has slots keeps those in a second dict.
const Pickled* attributes_of(const Pickled& object) {
  const Pickled* state = object.state;
  if (state != nullptr && state->kind == Kind::tuple && state->items.size() == 2 && (*state)[1].kind == Kind::dict)
    return &(*state)[(*state)[0].kind == Kind::dict ? 0 : 1];
  return state;
}

bool is_scripted_module(const Pickled& object) {
  return object.maker_name().starts_with("__torch__.") && object.state != nullptr && object.state->has_keys;
}

/// Much as Python would print it, but short.
std::string spelling_of(const Pickled& object, int levels = 2) {
  switch (object.kind) {
    case Kind::none: return "None";
    case Kind::boolean: return object.integer != 0 ? "True" : "False";
    case Kind::integer: return std::to_string(object.integer);
    case Kind::real: return fmt::format("{}", object.real);
    case Kind::long_integer: {
      std::vector<std::uint8_t> digits(object.text.begin(),
                                       object.text.begin() + std::min<std::ptrdiff_t>(std::ssize(object.text), 64));
      std::ranges::reverse(digits);
      return fmt::format("0x{:02x}", fmt::join(digits, ""));
    }
    case Kind::text:
    case Kind::name: return object.text.size() <= 201 ? std::string(object.text) : "...";
    case Kind::tuple: {
      if (levels == 0 || object.items.size() > 8) return "(...)";
      std::vector<std::string> parts;
      for (const Pickled* item : object.items) parts.push_back(spelling_of(*item, levels - 1));
      return fmt::format("({})", fmt::join(parts, ", "));
    }
    case Kind::call:
    case Kind::instance:
      return std::string(object.maker_name()) + spelling_of(*object.arguments, std::min(levels, 1) * (levels - 1));
    case Kind::reference:
      return levels > 0 && object.arguments->items.size() > 1 ? spelling_of((*object.arguments)[1], 0) : "storage";
    default: return "...";
  }
}

class Converter {
 public:
  Converter(const Pickle& pickle, PickledArrays& arrays)
      : arrays_(arrays), room_(100'000 + pickle.steps()), text_room_(10'000'000 + 16 * pickle.size()) {}

  Value convert(const Pickled& object) {
    spend(object.kind == Kind::text ? object.text.size() : 0);
    switch (object.kind) {
      case Kind::none: return none;
      case Kind::boolean: return object.integer != 0;
      case Kind::integer: return object.integer;
      case Kind::real: return object.real;
      case Kind::text: return object.text;
      default: break;
    }
    if (auto array = arrays_.find(object)) {
      spend(array->is<List>() ? 64 * array->size()
                              : (array->is<std::string>() ? array->get_if<std::string>()->size() : 0));
      return std::move(*array);
    }
    // Objects that all refer to one another would otherwise come once for each path among them.
    if (looped_.contains(&object)) return "<reference to an earlier entry>";
    const std::size_t loops = loops_;
    Value value = "<reference to what contains it>";
    within(object, [&] { value = convert_compound(object); });
    if (loops_ != loops && std::ranges::find(open_, &object) == open_.end()) looped_.insert(&object);
    return value;
  }

 private:
  /// A shared object is converted at each use, and a few bytes of references can stand for billions of values.
  void spend(std::size_t bytes) {
    if (room_-- == 0) fail("its shared references stand for over 100,000 more values than its pickle has steps");
    if (bytes > text_room_) fail("its shared references stand for over 16 times as much text as its pickle has");
    text_room_ -= bytes;
  }

  /// Does nothing for an object that contains itself.
  void within(const Pickled& object, const std::function<void()>& work) {
    if (std::ranges::find(open_, &object) != open_.end()) return void(++loops_);
    if (std::ssize(open_) == max_depth) fail("its pickle nests more than {} deep", max_depth);
    open_.push_back(&object);
    work();
    open_.pop_back();
  }

  Value convert_compound(const Pickled& object) {
    if (object.kind == Kind::tuple) return Tuple(elements_of(object));
    if (is_scripted_module(object) || part_of_module(object, "_modules") != nullptr) {
      TensorDict weights;
      add_weights(object, "", weights);
      return weights;
    }
    if (object.has_keys) return entries_of(object.items);
    if (object.kind == Kind::list || !object.items.empty()) return List(elements_of(object));
    // A long chain of objects is cut off, so that it does not cost the rest of the file.
    if (auto value = object.maker != nullptr && std::ssize(open_) < max_depth / 2 ? convert_made(object) : std::nullopt)
      return std::move(*value);
    const bool is_tensor =
        object.maker_name().starts_with("torch._utils._rebuild_tensor") && !object.arguments->items.empty();
    const std::string spelling = is_tensor ? "tensor on " + spelling_of((*object.arguments)[0]) : spelling_of(object);
    spend(spelling.size());
    return fmt::format("<pickled {}>", spelling);
  }

  std::optional<Value> convert_made(const Pickled& object) {
    const std::string_view maker = object.maker_name(), name = maker.substr(maker.rfind('.') + 1);
    const Pickled& arguments = *object.arguments;
    const Pickled* first = arguments.items.empty() ? nullptr : arguments.items[0];
    if (maker.starts_with("collections.") && (name.ends_with("ict") || name == "Counter")) {
      if (first != nullptr && first->kind == Kind::dict) return convert(*first);
      return entries_of(pairs_in(first));
    }
    if (maker.starts_with("tensordict.") && name == "_make_td" && arguments.items.size() == 2) {
      const Pickled *entries = arguments[1].find("_tensordict"), *sizes = arguments[1].find("_batch_size");
      if (entries == nullptr || sizes == nullptr) return {};
      auto td = convert(*entries).as<TensorDict>();
      td.set_batch_size(convert(*sizes).as<std::vector<std::int64_t>>());
      return td;
    }
    const bool is_wrapper =
        maker == "torch.Size" || maker.starts_with("torch.jit._pickle.") || maker == "collections.deque" ||
        (maker.find("builtin") != std::string_view::npos && (name.ends_with("set") || name == "bytearray"));
    if (is_wrapper) return first != nullptr ? convert(*first) : List();
    if (const Pickled* state = attributes_of(object)) {
      // An array of objects has a list of them. Any other array that gets here has a type that sheaf lacks.
      if (maker.starts_with("numpy.") && name == "_reconstruct") {
        if (state->items.size() != 5) return {};
        if ((*state)[4].kind == Kind::list && (*state)[1].items.size() <= 1) return convert((*state)[4]);
        return fmt::format("<pickled array of {} and shape {}>", spelling_of((*state)[2]), spelling_of((*state)[1]));
      }
      if (maker != "numpy.dtype") return convert(*state);
    }
    // Such as a named tuple.
    if (object.kind == Kind::instance && first != nullptr) return Tuple(elements_of(arguments));
    return {};
  }

  /// Python 2 gives an OrderedDict a list of them.
  std::vector<Pickled*> pairs_in(const Pickled* list) {
    std::vector<Pickled*> items;
    if (list == nullptr || list->kind != Kind::list) return items;
    for (const Pickled* pair : list->items) {
      spend(0);
      if (pair->items.size() == 2) items.insert(items.end(), pair->items.begin(), pair->items.end());
    }
    return items;
  }

  std::vector<Value> elements_of(const Pickled& object) {
    std::vector<Value> elements;
    for (const Pickled* item : object.items) elements.push_back(convert(*item));
    return elements;
  }

  std::string key_of(const Pickled& key) {
    std::string text = key.kind == Kind::text || key.kind == Kind::bytes ? std::string(key.text) : spelling_of(key);
    if (key.maker_name().starts_with("numpy.")) {
      if (const auto number = arrays_.find(key); number && !number->is<Tensor>())
        text = number->is<std::string>() ? number->as<std::string>() : to_string(*number);
    }
    spend(text.size());
    return text;
  }

  TensorDict entries_of(const std::vector<Pickled*>& items) {
    TensorDict td;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      std::string key = key_of(*items[i]);
      add_foreign_entry(td, std::move(key), convert(*items[i + 1]));
    }
    return td;
  }

  const Pickled* part_of_module(const Pickled& object, std::string_view name) {
    const Pickled* attributes = attributes_of(object);
    if (attributes == nullptr) return nullptr;
    spend(attributes->items.size());
    return attributes->find(name);
  }

  /// As its `state_dict` would, with dotted names. TorchScript keeps all its parts among its other attributes.
  void add_weights(const Pickled& module, const std::string& prefix, TensorDict& weights) {
    const auto add = [&](const Pickled* group, const Pickled* left_out) {
      if (group == nullptr) return;
      const std::vector<Pickled*> items =
          group->has_keys
              ? group->items
              : pairs_in(group->arguments != nullptr && !group->arguments->items.empty() ? group->arguments->items[0]
                                                                                         : nullptr);
      for (std::size_t i = 0; i < items.size(); i += 2) {
        const Pickled& part = *items[i + 1];
        const std::string own = key_of(*items[i]), name = prefix + own;
        spend(name.size() + (left_out != nullptr ? left_out->items.size() : 0));
        if (left_out != nullptr && std::ranges::find(left_out->items, own, &Pickled::text) != left_out->items.end())
          continue;
        if (is_scripted_module(part) || part_of_module(part, "_modules") != nullptr) {
          within(part, [&] { add_weights(part, name + ".", weights); });
        } else if (part.maker_name().starts_with("torch._") || part.maker_name().starts_with("torch.nn.parameter.") ||
                   part.maker_name().starts_with("__torch__.")) {
          add_foreign_entry(weights, name, convert(part));
        }
      }
    };
    if (is_scripted_module(module)) return add(module.state, nullptr);
    // Before protocol 4, a set is a call with a list.
    const Pickled* unsaved = part_of_module(module, "_non_persistent_buffers_set");
    if (unsaved != nullptr && unsaved->arguments != nullptr && !unsaved->arguments->items.empty())
      unsaved = unsaved->arguments->items[0];
    add(part_of_module(module, "_parameters"), nullptr);
    add(part_of_module(module, "_buffers"), unsaved);
    add(part_of_module(module, "_modules"), nullptr);
  }

  PickledArrays& arrays_;
  std::size_t room_, text_room_, loops_ = 0;
  std::unordered_set<const Pickled*> looped_;
  /// The containers that lead from the root to here.
  std::vector<const Pickled*> open_;
};

}  // namespace

Value value_of(const Pickle& pickle, PickledArrays& arrays) { return Converter(pickle, arrays).convert(pickle.root()); }

}  // namespace sheaf::detail
