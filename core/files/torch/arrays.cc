#include "core/files/torch/arrays.h"

#include <algorithm>
#include <cstring>

#include "core/files/numpy/npy.h"
#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

using Kind = Pickled::Kind;

Shape shape_in(const Pickled& sizes) {
  Shape shape;
  // A torch.Size is a call with a tuple.
  for (const Pickled* size : (sizes.arguments != nullptr ? (*sizes.arguments)[0] : sizes).items) {
    if (size->as_integer() < 0) fail("its pickle is damaged: {} is not a size", size->integer);
    shape.push_back(size->integer);
  }
  return shape;
}

const StoredType* type_named(std::string_view StoredType::*field, std::string_view name) {
  const auto found = std::ranges::find(stored_types(), name.substr(name.rfind('.') + 1), field);
  return found != stored_types().end() && !name.ends_with('.') ? &*found : nullptr;
}

/// Protocol 2 has no bytes, so it encodes a text that has a character for each. Python 2 has them as its strings.
std::optional<std::string> bytes_in(const Pickled& object) {
  if (object.kind == Kind::bytes || object.kind == Kind::text) return std::string(object.text);
  const std::string_view maker = object.maker_name();
  if (maker.ends_with(".bytes") && object.arguments->items.empty()) return "";
  if (maker != "_codecs.encode") return {};
  std::string bytes;
  const std::string_view text = (*object.arguments)[0].as_text();
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool has_two = (text[i] & 0x80) != 0 && i + 1 < text.size();
    bytes += has_two ? static_cast<char>((text[i] & 3) << 6 | (text[i + 1] & 0x3f)) : text[i];
    i += has_two ? 1 : 0;
  }
  return bytes;
}

Value as_number(const Value& value) {
  if (!value.is<Tensor>()) return value;
  if (value.dtype() == DType::boolean) return value.item<bool>();
  return is_floating_point(value.dtype()) ? Value(value.item<double>()) : Value(value.item<std::int64_t>());
}

}  // namespace

// ("storage", its class, its key, its device, its count), and in the old format also the part of it that is meant.
StorageReference::StorageReference(const Pickled& reference) {
  if (reference.kind != Kind::reference || (*reference.arguments)[0].text != "storage")
    fail("its pickle refers to something other than a storage");
  const Pickled& fields = *reference.arguments;
  const std::string_view name = fields[1].text;
  key = fields[2].as_text();
  type = name.ends_with("UntypedStorage") ? &stored_types()[1] : type_named(&StoredType::storage_name, name);
  const std::size_t size = type != nullptr                          ? type->size
                           : name.ends_with("ComplexDoubleStorage") ? 16
                           : name.ends_with("ComplexFloatStorage")  ? 8
                           : name.ends_with("Int32Storage")         ? 4
                                                                    : 1;
  bytes = static_cast<std::uint64_t>(Shape{fields[4].as_integer()}.numel()) * size;
  if (fields.items.size() > 5 && fields[5].kind == Kind::tuple) first = Shape{fields[5][1].as_integer()}.numel();
}

std::optional<Value> PickledArrays::find(const Pickled& object) {
  if (const auto found = made_.find(&object); found != made_.end()) return found->second;
  // A parameter wraps a tensor, and a damaged file could make it wrap itself.
  const Override deeper(depth_, depth_ + 1);
  if (depth_ > 8) return {};
  std::optional<Value> value;
  if (object.kind == Kind::reference) {
    if (const StorageReference reference(object); reference.type != nullptr)
      value = storage(reference, *reference.type);
  } else if (object.kind == Kind::bytes || object.maker_name() == "_codecs.encode" ||
             object.maker_name().ends_with(".bytes")) {
    const Pickled type = {Kind::text, false, {}, "u1"};
    value = make_array(type, {-1}, false, object);
  } else if (object.arguments != nullptr) {
    value = make(object.maker_name(), *object.arguments, object.state);
  }
  if (value && value->is<Tensor>()) made_[&object] = *value;
  return value;
}

std::optional<Value> PickledArrays::make(std::string_view maker, const Pickled& arguments, const Pickled* state) {
  const std::string_view name = maker.substr(maker.rfind('.') + 1);
  if (maker.starts_with("torch.")) {
    if (name == "_rebuild_tensor" || name.starts_with("_rebuild_tensor_v"))
      return make_tensor(arguments, name.ends_with('3'));
    if (name.starts_with("_rebuild_parameter") || name.starts_with("_rebuild_device_tensor") ||
        (name == "Parameter" && !arguments.items.empty()))
      return find(arguments[0]);
    // A subclass of Tensor, or a tensor with attributes.
    if (name.starts_with("_rebuild_from_type") && arguments[0].text.find("from_type") == std::string_view::npos)
      return make(arguments[0].text, arguments[2], nullptr);
  } else if (maker.starts_with("numpy.")) {
    if (name == "scalar") {
      const auto value = make_array(arguments[0], {}, false, arguments[1]);
      return value ? std::optional(as_number(*value)) : value;
    }
    if (name == "_reconstruct" && state != nullptr && state->items.size() == 5 && (*state)[1].items.size() <= max_rank)
      return make_array((*state)[2], shape_in((*state)[1]), (*state)[3].as_integer() != 0, (*state)[4]);
    if (name == "_frombuffer" && arguments[2].items.size() <= max_rank) {
      const auto value = make_array(arguments[1], shape_in(arguments[2]), arguments[3].text == "F", arguments[0]);
      if (!value || arguments[3].text != "K") return value;
      return contiguous(permute(*value, shape_in(arguments[4])));
    }
  }
  return {};
}

// (storage, first element, shape, strides, requires_grad, hooks), then perhaps the type, and perhaps some flags.
std::optional<Value> PickledArrays::make_tensor(const Pickled& arguments, bool names_type) {
  const StorageReference reference(arguments[0]);
  const StoredType* type = names_type ? type_named(&StoredType::torch_name, arguments[6].text) : reference.type;
  if (type == nullptr || arguments[2].items.size() > max_rank) return {};
  const Tensor whole = storage(reference, *type);
  const Shape shape = shape_in(arguments[2]), strides = shape_in(arguments[3]);
  const std::int64_t first = arguments[1].as_integer();
  if (shape.numel() == 0) return empty(shape, whole.options());
  double last = static_cast<double>(first) + static_cast<double>(reference.first);
  for (int axis = 0; axis < shape.size(); ++axis)
    last += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
  if (strides.size() != shape.size() || first < 0 || last >= static_cast<double>(whole.numel())) {
    fail("a tensor of shape {}, with strides {} from element {}, does not fit its storage of {}", shape, strides, first,
         whole.numel());
  }
  if (shape.numel() > whole.numel())
    count(static_cast<double>(shape.numel()) * static_cast<double>(element_size(type->dtype)));
  const Tensor result = alias(impl(whole), shape, strides, first + reference.first);
  const Pickled* is_negated = arguments.items.back()->find("neg");
  return is_negated != nullptr && is_negated->integer != 0 ? -result : result;
}

/// `type` is NumPy's, or just its name. A shape of {-1} takes all the bytes.
std::optional<Value> PickledArrays::make_array(const Pickled& type, const Shape& shape, bool is_column_major,
                                               const Pickled& data) {
  const std::optional<std::string> bytes = bytes_in(data);
  if (!bytes) return {};
  if (++uses_[data.arguments != nullptr && !bytes->empty() ? (*data.arguments)[0].text.data() : data.text.data()] > 1)
    count(static_cast<double>(bytes->size()));
  NpyHeader header = {{.shape = shape == Shape{-1} ? Shape{bytes->size()} : shape, .is_column_major = is_column_major}};
  const std::string_view order = type.state != nullptr ? (*type.state)[1].text : "",
                         name = type.arguments != nullptr ? (*type.arguments)[0].text : type.text;
  try {
    set_npy_type(header, std::string(order.substr(0, 1)).append(name.substr(0, 40)));
  } catch (const Error&) {
    return {};
  }
  if (header.is_pickle) return {};
  if (header.data_size != bytes->size())
    fail("an array of shape {} takes {} bytes, but has {}", header.array.shape, header.data_size, bytes->size());
  // Such as the state of a random generator, which i64 cannot hold.
  for (std::size_t top = order == ">" ? 0 : 7; name == "u8" && top < bytes->size(); top += 8) {
    if (static_cast<std::uint8_t>((*bytes)[top]) > INT8_MAX) return {};
  }
  return read_npy_data(header, stream_from(*bytes), options_.device);
}

Tensor PickledArrays::storage(const StorageReference& reference, const StoredType& type) {
  Tensor& known = storages_[{reference.key, &type}];
  if (!known.defined()) known = read_storage_(reference.key, {&type, {reference.bytes / type.size}});
  return known;
}

/// For elements that the file holds once and uses again.
void PickledArrays::count(double bytes) {
  repeated_bytes_ += bytes;
  if (repeated_bytes_ > static_cast<double>(options_.max_decompressed_bytes))
    fail("its arrays repeat their elements to over {} bytes; raise max_decompressed_bytes",
         options_.max_decompressed_bytes);
}

}  // namespace sheaf::detail
