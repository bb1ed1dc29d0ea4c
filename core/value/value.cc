#include <algorithm>
#include <cmath>

#include "core/base/fail.h"
#include "core/value/access.h"
#include "sheaf/autograd.h"
#include "sheaf/ops/reductions.h"

namespace sheaf {

using namespace detail;

// Most Values are tensors, and one test for that is faster than the variant's jump by type.

Value::Value() noexcept : held_(std::in_place_type<NoneType>) {}

Value::Value(const Value& other)
    : held_(other.is<Tensor>() ? Held(*other.get_if<Tensor>()) : Held(other.held_)), is_per_row_(other.is_per_row_) {}

Value::Value(Value&& other) noexcept
    : held_(other.is<Tensor>() ? Held(std::move(*std::get_if<Tensor>(&other.held_))) : Held(std::move(other.held_))),
      is_per_row_(other.is_per_row_) {}

Value::~Value() {
  if (const auto* tensor = get_if<Tensor>()) {
    std::destroy_at(tensor);
  } else if (!is_none()) {
    std::destroy_at(&held_);
  }
}

// Both go by way of a local, since `other` may lie inside this value.
Value& Value::operator=(const Value& other) & { return *this = Value(other); }

Value& Value::operator=(Value&& other) & noexcept {
  if (is<Tensor>() && other.is<Tensor>()) {
    *std::get_if<Tensor>(&held_) = std::move(*std::get_if<Tensor>(&other.held_));
    return *this;
  }
  Value taken(std::move(other));
  held_ = std::move(taken.held_);
  is_per_row_ = taken.is_per_row_;
  return *this;
}

const char* Value::type_name() const {
  constexpr const char* names[] = {"none",     "a bool",       "an integer", "a double", "a string",
                                   "a Tensor", "a TensorDict", "a List",     "a Tuple",  "a Dict"};
  return names[held_.index()];
}

void Value::refuse(const char* wanted) const { fail("Value: holds {}, not {}", type_name(), wanted); }

void Value::refuse_too_large(std::uint64_t integer) { fail("Value: {} does not fit a signed 64-bit integer", integer); }

std::int64_t Value::integer_within(std::int64_t lowest, std::uint64_t highest) const {
  const auto integer = held<std::int64_t>("an integer");
  if (integer < lowest || std::cmp_greater(integer, highest))
    fail("Value: {} is not between {} and {}", integer, lowest, highest);
  return integer;
}

const Sequence& Value::sequence(std::optional<std::size_t> count) const {
  const Sequence* elements = sequence_of(*this);
  if (elements == nullptr)
    refuse(is<Tensor>() ? "a List or a Tuple; for the tensor's own [] or size(), write Tensor(value)"
                        : "a List or a Tuple");
  if (count && *count != elements->size())
    fail("Value: holds {} of {} elements, not {}", type_name(), elements->size(), *count);
  return *elements;
}

const Value& Value::element(std::int64_t position) const {
  const auto count = static_cast<std::int64_t>(sequence().size());
  if (position < -count || position >= count)
    fail("Value: position {} is out of range for {} of {} elements", position, type_name(), count);
  return sequence().begin()[position < 0 ? position + count : position];
}

std::size_t Value::size() const {
  if (const auto* dict = get_if<Dict>()) return dict->size();
  if (const auto* td = get_if<TensorDict>()) return ValueAccess::entries(*td).size();
  if (sequence_of(*this) == nullptr) refuse("a container");
  return sequence().size();
}

Value Value::operator[](std::string_view key) const {
  if (const auto* td = get_if<TensorDict>()) return td->get(key);
  return held<Dict>("a Dict or a TensorDict")[key];
}

bool Value::operator==(const Value& other) const {
  if (is<double>() && other.is<std::int64_t>()) return other == *this;
  if (is<std::int64_t>() && other.is<double>())
    return static_cast<long double>(as<std::int64_t>()) == other.as<double>();
  if (held_.index() != other.held_.index()) return false;
  const auto equals_other = [&]<class T>(const T& mine) -> bool {
    const T& theirs = *other.get_if<T>();
    if constexpr (std::same_as<T, Tensor>) {
      return sheaf::equal(mine, theirs.detach().to(mine.device()));
    } else if constexpr (std::same_as<T, TensorDict>) {
      return mine.batch_size() == theirs.batch_size() && ValueAccess::entries(mine) == ValueAccess::entries(theirs);
    } else {
      return mine == theirs;
    }
  };
  return std::visit(equals_other, held_);
}

Operand::Operand(const Value& value) : tensor_(value.get_if<Tensor>()) {
  if (const auto* flag = value.get_if<bool>()) {
    number_ = *flag;
  } else if (const auto* integer = value.get_if<std::int64_t>()) {
    number_ = *integer;
  } else if (const auto* real = value.get_if<double>()) {
    number_ = *real;
  } else if (tensor_ == nullptr) {
    fail("Value: holds {}, not a Tensor or a number", value.type_name());
  }
}

namespace {

Dict map_items(const Dict& items, const std::function<Tensor(const Tensor&)>& function) {
  return ValueAccess::transform(items, [&](const Item& item) { return map_tensors(item.value, function); });
}

bool items_are_alike(const Dict& a, const Dict& b, Likeness likeness) {
  return std::ranges::equal(a, b, [&](const Item& own, const Item& beside) {
    const Value* twin =
        own.key == beside.key ? &beside.value : (likeness == Likeness::form ? nullptr : b.find(own.key));
    return twin != nullptr && are_alike(own.value, *twin, likeness);
  });
}

}  // namespace

TensorDict detail::map_tensors(const TensorDict& td, const std::function<Tensor(const Tensor&)>& function) {
  return ValueAccess::make(map_items(ValueAccess::entries(td), function), td.batch_size());
}

void detail::for_each_tensor(const TensorDict& td, const std::function<void(const Tensor&)>& function) {
  for (const Item& item : ValueAccess::entries(td)) for_each_tensor(item.value, function);
}

Value detail::map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& function) {
  if (const auto* tensor = value.get_if<Tensor>()) return function(*tensor);
  if (const auto* td = value.get_if<TensorDict>()) return map_tensors(*td, function);
  if (const auto* dict = value.get_if<Dict>()) return map_items(*dict, function);
  const Sequence* elements = sequence_of(value);
  if (elements == nullptr) return value;
  std::vector<Value> mapped;
  mapped.reserve(elements->size());
  for (const Value& element : *elements) mapped.push_back(map_tensors(element, function));
  return sequence_like(value, std::move(mapped));
}

void detail::for_each_tensor(const Value& value, const std::function<void(const Tensor&)>& function) {
  if (const auto* tensor = value.get_if<Tensor>()) {
    function(*tensor);
  } else if (const Dict* items = items_of(value)) {
    for (const Item& item : *items) for_each_tensor(item.value, function);
  } else if (const Sequence* elements = sequence_of(value)) {
    for (const Value& element : *elements) for_each_tensor(element, function);
  }
}

bool detail::are_alike(const TensorDict& a, const TensorDict& b, Likeness likeness) {
  return a.batch_size() == b.batch_size() &&
         items_are_alike(ValueAccess::entries(a), ValueAccess::entries(b), likeness);
}

bool detail::are_alike(const Value& a, const Value& b, Likeness likeness) {
  if (std::string_view(a.type_name()) != b.type_name() || ValueAccess::is_per_row(a) != ValueAccess::is_per_row(b))
    return false;
  if (const Tensor* x = a.get_if<Tensor>(), *y = b.get_if<Tensor>(); x != nullptr)
    return likeness == Likeness::form ? x->dtype() == y->dtype() && x->shape() == y->shape() : x->is_same(*y);
  if (a.is<double>() && std::isnan(a.as<double>())) return std::isnan(b.as<double>());
  if (const auto* td = a.get_if<TensorDict>()) return are_alike(*td, *b.get_if<TensorDict>(), likeness);
  if (const auto* dict = a.get_if<Dict>()) return items_are_alike(*dict, *b.get_if<Dict>(), likeness);
  const auto match = [&](const Value& x, const Value& y) { return are_alike(x, y, likeness); };
  return sequence_of(a) != nullptr ? std::ranges::equal(*sequence_of(a), *sequence_of(b), match) : a == b;
}

}  // namespace sheaf
