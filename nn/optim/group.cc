#include "nn/optim/group.h"

#include <cmath>
#include <unordered_set>

#include "core/base/fail.h"
#include "core/kernels/convert.h"
#include "core/ops/map.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

ParameterGroup::ParameterGroup(const char* algorithm, const optim::Parameters& parameters, double lr,
                               std::vector<Field> state_fields)
    : name(algorithm), fields(std::move(state_fields)) {
  if (parameters.empty()) fail("{}: there are no parameters; a module lists only those that its members() names", name);
  set_lr(lr);
  std::unordered_set<const TensorImpl*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_leaf())
      fail("{}: parameter {} is the result of an op, not a leaf, so it gets no gradient", name, i);
    // Two networks that share a trunk list it twice.
    if (!seen.insert(&impl(parameters[i])).second) continue;
    slots.push_back({parameters[i]});
    if (parameters.names().size() == parameters.size()) names.push_back(parameters.names()[i]);
  }
}

void ParameterGroup::check_option(const char* option, double value, double low, double high) const {
  if (!(value >= low && value < high)) fail("{}: {} must be in [{}, {}), got {}", name, option, low, high, value);
}

void ParameterGroup::set_lr(double lr) {
  check_option("lr", lr, 0, INFINITY);
  if (is_capturing() && !devices_.empty())
    fail("set_lr: a replay would set this same rate every time; call it between the captured steps");
  lr_ = lr;
  for (const OnDevice& copy : devices_) copy.lr.fill_(lr);
}

void ParameterGroup::note_use() const { notify(&Observer::on_flag, is_outdated_); }

const ParameterGroup::OnDevice& ParameterGroup::on(Device device) {
  for (const OnDevice& copy : devices_) {
    if (impl(copy.lr).device == device) return copy;
  }
  devices_.push_back({full({}, lr_, {DType::f64, device}), zeros({}, {DType::i64, device})});
  return devices_.back();
}

TensorOptions ParameterGroup::options_of(const Field& field, const Tensor& parameter) {
  return {field.is_count ? DType::i64 : compute_type(impl(parameter).dtype), impl(parameter).device};
}

void ParameterGroup::prepare(Slot& slot) const {
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto [dtype, device, requires_grad] = options_of(fields[i], slot.parameter);
    if (i == slot.state.size())
      slot.state.push_back(zeros(fields[i].is_count ? Shape() : slot.parameter.shape(), {dtype, device}));
    const TensorImpl& state = impl(slot.state[i]);
    if (state.device != device || state.dtype != dtype)
      slot.state[i] = empty_like(slot.state[i], {dtype, device}).copy_(slot.state[i]);
  }
}

void ParameterGroup::descend(double weight_decay, const std::function<void(std::span<Move>)>& turn) {
  // Parameters move together, but not so many that their temporaries would add up to copies of a large model.
  constexpr std::int64_t most_elements = 1 << 22;
  PoolVector<Move> moves;
  std::int64_t elements = 0;
  for (Slot& slot : slots) {
    if (const Tensor gradient = slot.parameter.grad(); gradient.defined()) {
      moves.push_back({slot, widened(gradient)});
      elements += gradient.numel();
    }
    if (elements < most_elements && &slot != &slots.back()) continue;
    if (weight_decay != 0) {
      for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
        move.direction = batch.make({move.slot.parameter, weight_decay, move.direction});
      });
    }
    turn(moves);
    for_all(moves, MapOp::descend, [&](MapBatch& batch, Move& move) {
      const Tensor& parameter = move.slot.parameter;
      batch.write(parameter, {parameter, move.direction, on(parameter.device()).lr});
    });
    moves.clear();
    elements = 0;
  }
}

}  // namespace sheaf::detail
