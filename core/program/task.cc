#include "core/program/task.h"

#include <algorithm>

namespace sheaf::detail {
namespace {

/// Points `items` at a copy, and returns that.
template <class T>
std::shared_ptr<void> keep_copy(std::span<const T>& items) {
  const auto copy = std::make_shared<std::vector<T>>(items.begin(), items.end());
  items = *copy;
  return copy;
}

/// A job lists its own members, so this is how to reach them, whatever its kind.
std::vector<Address*> addresses_in(const Task& task) {
  std::vector<Address*> all;
  const auto add = [&](Use /*use*/, const Address& address, const auto&... /*elements*/) {
    if (address.data != nullptr) all.push_back(const_cast<Address*>(&address));
  };
  task.visit([&](const auto& job) { job.list(add); });
  return all;
}

}  // namespace

Extent Extent::of(const Range& range) {
  std::int64_t last = 0;
  for (int axis = 0; axis < range.sizes.size(); ++axis) last += (range.sizes[axis] - 1) * range.strides[axis];
  const Place begin = place_of(range.first.data);
  return {begin, begin + static_cast<Place>(last + 1) * element_size(range.dtype), range.use};
}

Task::Task(const Job& job) : label(job.name), job_(std::make_unique<AnyJob>()) {
#define SHEAF_COPY(Kind) \
  if (const Kind* known = job.as<Kind>()) job_->emplace<Kind>(*known);
  SHEAF_JOBS(SHEAF_COPY)
#undef SHEAF_COPY
  visit([&](auto& own) {
    if constexpr (requires { own.slots; }) items_ = keep_copy(own.slots);
    if constexpr (requires { own.lines; }) items_ = keep_copy(own.lines);
    if constexpr (requires { own.copies; }) items_ = keep_copy(own.copies);
    if constexpr (requires { own.is_replayed; }) own.is_replayed = true;
  });
  for (Address* address : addresses_in(*this)) *address = {address->data, nullptr, nullptr};
  measure();
}

void Task::measure() {
  RangeList list;
  visit([&](const auto& job) { job.list(list); });
  extents_.resize(list.ranges.size());
  std::ranges::transform(list.ranges, extents_.begin(), Extent::of);
}

void Task::relocate(const std::function<Place(Place)>& moved) {
  for (Address* address : addresses_in(*this)) address->data = pointer_to(moved(place_of(address->data)));
  measure();
}

bool Task::may_refuse() const {
  if (const auto* copies = as<RowCopies>()) return copies->positions.data != nullptr;
  if (const auto* draw = as<Random>()) return draw->stored_count.data != nullptr;
  if (const auto* rows = as<RowWise>()) return rows->caller != nullptr;
  return as<Bounds>() != nullptr || as<Indexed>() != nullptr || as<Collective>() != nullptr;
}

void Task::run() const {
  visit([](const auto& job) { run_unmarked(job); });
}

}  // namespace sheaf::detail
