#include <algorithm>
#include <deque>
#include <unordered_map>

#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "core/value/access.h"

namespace sheaf {

using detail::fail;
using detail::Sequence;
using detail::ValueAccess;

int ValueAccess::depth(const Value& value) {
  if (value.is<Tensor>()) return 0;
  if (const auto* td = value.get_if<TensorDict>()) return td->entries_.depth_;
  if (const auto* dict = value.get_if<Dict>()) return dict->depth_;
  const Sequence* sequence = sequence_of(value);
  return sequence != nullptr ? sequence->depth_ : 0;
}

int ValueAccess::depth_around(const Value& element) {
  const int inner = depth(element);
  if (inner >= max_depth) fail("Value: containers nest at most {} deep", max_depth);
  return inner + 1;
}

Sequence::Sequence() = default;
Sequence::Sequence(const Sequence&) = default;
Sequence::Sequence(Sequence&&) noexcept = default;
Sequence& Sequence::operator=(Sequence&&) noexcept = default;
Sequence::~Sequence() = default;

// By way of a copy, since `other` may be one of our own elements.
Sequence& Sequence::operator=(const Sequence& other) { return *this = Sequence(other); }

Sequence::Sequence(std::vector<Value> values)
    : values_(std::move_iterator(values.begin()), std::move_iterator(values.end())) {
  for (const Value& value : values_) depth_ = std::max(depth_, ValueAccess::depth_around(value));
}

void Sequence::reserve(std::size_t count) { values_.reserve(count); }
bool Sequence::equals(const Sequence& other) const { return values_ == other.values_; }

const Value& Sequence::operator[](std::size_t position) const {
  if (position >= size()) fail("List: position {} is out of range for {} elements", position, size());
  return values_[position];
}

void Sequence::push_back(Value value) {
  depth_ = std::max(depth_, ValueAccess::depth_around(value));
  values_.push_back(std::move(value));
}

void Sequence::set(std::size_t position, Value value) {
  (*this)[position];
  depth_ = std::max(depth_, ValueAccess::depth_around(value));
  values_[position] = std::move(value);
}

List::List(std::vector<Value>&& values) : SequenceOf(std::move(values)) {}

Tuple::Tuple(std::vector<Value>&& values) : SequenceOf(std::move(values)) {}

struct Dict::Positions {
  /// Up to here, a search through the items is faster.
  static constexpr std::size_t threshold = 24;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  /// The table of `dict`, ready to be changed.
  static Positions& own(Dict& dict) {
    if (dict.positions_.use_count() == 1) return *dict.positions_;
    auto fresh = std::make_shared<Positions>();
    for (const Item& item : dict) fresh->add(item.key);
    return *(dict.positions_ = std::move(fresh));
  }

  void add(const std::string& key) {
    const std::size_t serial = serials.empty() ? 0 : serials.back() + 1;
    if (by_key.emplace(key, serial).second) serials.push_back(serial);
  }

  std::size_t position_of(std::size_t serial) const {
    const bool has_gaps = serials.back() - serials.front() >= serials.size();
    return has_gaps ? static_cast<std::size_t>(std::ranges::lower_bound(serials, serial) - serials.begin())
                    : serial - serials.front();
  }

  /// Each item has a serial number, so that an erasure leaves the others' entries alone. They ascend.
  std::unordered_map<std::string, std::size_t, Hash, std::equal_to<>> by_key;
  std::deque<std::size_t> serials;
};

Dict::Dict() = default;
Dict::Dict(const Dict&) = default;
Dict::Dict(Dict&& other) noexcept
    : items_(std::move(other.items_)),
      first_(std::exchange(other.first_, 0)),
      positions_(std::move(other.positions_)),
      depth_(other.depth_) {}
Dict& Dict::operator=(const Dict& other) { return *this = Dict(other); }
Dict& Dict::operator=(Dict&& other) noexcept {
  Dict taken(std::move(other));  // It may lie inside this one.
  items_.swap(taken.items_);
  positions_.swap(taken.positions_);
  first_ = taken.first_;
  depth_ = taken.depth_;
  return *this;
}
Dict::~Dict() = default;

Dict::Dict(std::initializer_list<Item> items) {
  items_.reserve(items.size());
  for (const Item& item : items) {
    if (contains(item.key)) fail(R"(Dict: the key "{}" is given twice)", item.key);
    set(item.key, item.value);
  }
}

const Value* Dict::find(std::string_view key) const {
  if (positions_) {
    const auto found = positions_->by_key.find(key);
    return found != positions_->by_key.end() ? &begin()[positions_->position_of(found->second)].value : nullptr;
  }
  for (const Item& item : *this) {
    if (detail::is_same_name(item.key, key)) return &item.value;
  }
  return nullptr;
}

const Value& Dict::operator[](std::string_view key) const {
  if (const Value* value = find(key)) return *value;
  std::vector<std::string> keys;
  for (const Item& item : *this) keys.push_back(item.key);
  fail(R"(Dict: there is no key "{}"{}; the keys are {})", key, detail::suggestion(key, keys),
       detail::quoted_list(keys));
}

void Dict::set(std::string_view key, Value value) {
  depth_ = std::max(depth_, ValueAccess::depth_around(value));
  if (Value* old = ValueAccess::find(*this, key)) {
    *old = std::move(value);
    return;
  }
  // `key` may lie in an item that is about to move.
  std::string name(key);
  if (items_.empty()) items_.reserve(4);
  items_.emplace_back(detail::InPlace{[&] { return Item{std::move(name), std::move(value)}; }});
  if (positions_ || size() > Positions::threshold) Positions::own(*this).add(items_.back().key);
}

bool Dict::erase(std::string_view key) {
  if (!contains(key)) return false;
  const auto first = items_.begin() + static_cast<std::ptrdiff_t>(first_);
  auto gap = first;
  if (positions_) {
    Positions& table = Positions::own(*this);
    const auto entry = table.by_key.find(key);
    gap += static_cast<std::ptrdiff_t>(table.position_of(entry->second));
    table.serials.erase(table.serials.begin() + (gap - first));
    table.by_key.erase(entry);
  } else {
    while (gap->key != key) ++gap;
  }
  if (gap - first < items_.end() - gap - 1) {
    std::move_backward(first, gap, gap + 1);
    items_[first_++] = {};
  } else {
    items_.erase(gap);
  }
  if (first_ > size())
    items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(std::exchange(first_, 0)));
  return true;
}

bool Dict::operator==(const Dict& other) const {
  return size() == other.size() && std::all_of(begin(), end(), [&](const Item& item) {
           const Value* twin = other.find(item.key);
           return twin != nullptr && *twin == item.value;
         });
}

}  // namespace sheaf
