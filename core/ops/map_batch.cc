#include "core/ops/map_batch.h"

#include <algorithm>

#include "core/autograd/node.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/tap.h"

namespace sheaf::detail {
namespace {

/// Whether a MapSlot can give a result like `model` from these inputs.
bool fits_a_slot(const Tensor& model, std::initializer_list<Operand> inputs, bool is_in_place) {
  const TensorImpl& out = impl(model);
  const auto fits = [&](const Operand& input) {
    if (input.tensor() == nullptr) return true;
    const TensorImpl& x = impl(*input.tensor());
    const bool is_alike = x.is_contiguous && x.dtype == out.dtype && x.shape == out.shape;
    return x.device == out.device && !wants_grad(*input.tensor()) &&
           (is_alike || (x.rank() == 0 && (out.rank() > 0 || is_in_place)));
  };
  return !is_tapped() && out.numel > 0 && is_floating_point(out.dtype) && fits(model) && out.is_contiguous &&
         std::ranges::all_of(inputs, fits);
}

}  // namespace

Tensor MapBatch::make(std::initializer_list<Operand> inputs) {
  const Tensor& model = *std::ranges::find_if(inputs, [](const Operand& x) { return x.tensor() != nullptr; })->tensor();
  if (!fits_a_slot(model, inputs, false)) return map(op_, inputs);
  Tensor result = allocate(impl(model).shape, impl(model).dtype, impl(model).device);
  add(result, inputs);
  return result;
}

void MapBatch::write(const Tensor& target, std::initializer_list<Operand> inputs) {
  const TensorImpl& out = impl(target);
  const auto is_in_the_way = [&](const Operand& x) {
    return x.tensor() != nullptr && may_overlap(*impl(*x.tensor()).storage, *out.storage) &&
           !has_same_elements(impl(*x.tensor()), out);
  };
  if (fits_a_slot(target, inputs, true) && std::ranges::none_of(inputs, is_in_the_way) &&
      !check_writable(name_, out, false))
    return add(target, inputs);
  if (op_ != MapOp::copy) return void(map_in_place(name_, op_, inputs));
  const Operand& source = *inputs.begin();
  source.tensor() != nullptr ? target.copy_(*source.tensor()) : target.fill_(source.number());
}

void MapBatch::add(const Tensor& out, std::initializer_list<Operand> inputs) {
  if (held_.empty()) held_.reserve(64);
  const TensorImpl& result = impl(held_.emplace_back(out));
  MapList job = {op_, result.device, result.dtype, {}, {}};
  MapSlot slot = {result.address(), result.numel, {}};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const Tensor* tensor = inputs.begin()[i].tensor()) {
      const TensorImpl& x = impl(held_.emplace_back(*tensor));
      slot.inputs[i] = {x.address(), x.dtype, x.rank() == 0};
    } else {
      job.numbers[i] = inputs.begin()[i].number().as<double>();
    }
  }
  auto group = std::ranges::find_if(groups_, [&](const Group& other) {
    const auto bits = [](const MapList& list) {
      return bits_as<std::array<std::uint64_t, MapSlot::most_inputs>>(list.numbers);
    };
    return other.job.device == job.device && other.job.dtype == job.dtype && bits(other.job) == bits(job);
  });
  if (group == groups_.end()) {
    group = groups_.insert(group, {job, {}});
    group->slots.reserve(16);
  }
  group->slots.push_back(slot);
}

void MapBatch::flush() {
  for (Group& group : groups_) {
    group.job.slots = group.slots;
    submit(group.job);
  }
  groups_.clear();
  held_.clear();
}

}  // namespace sheaf::detail
