#include "parallel/distributed/parcel.h"

#include <algorithm>

#include "core/files/json.h"
#include "core/files/structure.h"
#include "core/value/access.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

// The text builds on the structure of a saved file, which needs a TensorDict at its root. The Tuple keeps a Dict from
// becoming a child.
Parcel Parcel::pack(const Value& value) {
  const Value copy = map_tensors(value, [](const Tensor& x) { return clone(detach(x)); });
  Parcel parcel;
  Dict found;
  parcel.structure_ = encode_structure(TensorDict({{"value", Tuple::of(copy)}}), found);
  std::vector<Item> sorted(found.begin(), found.end());
  std::sort(sorted.begin(), sorted.end(), [](const Item& a, const Item& b) { return a.key < b.key; });
  for (const Item& item : sorted) parcel.tensors.set(item.key, item.value);
  return parcel;
}

std::string Parcel::text() const {
  Json list = Json::array();
  for (const auto& [name, value] : tensors) {
    const Tensor x = value;
    const Shape shape = x.shape();
    list.push_back(Json::array({name, x.dtype(), x.device().is_cuda(), std::vector(shape.begin(), shape.end())}));
  }
  return Json::array({structure_, list}).dump();
}

Parcel Parcel::outline(const std::string& text, Device gpu) {
  const Json json = Json::parse(text);
  Parcel parcel;
  parcel.structure_ = json.at(0);
  for (const Json& entry : json.at(1)) {
    const TensorOptions options = {entry.at(1).get<DType>(), entry.at(2).get<bool>() ? gpu : Device()};
    parcel.tensors.set(entry.at(0).get<std::string>(), expand(empty({}, options), parse_shape(entry.at(3))));
  }
  return parcel;
}

Value Parcel::unpack() const { return decode_structure(&structure_, tensors).get("value")[0]; }

}  // namespace sheaf::detail
