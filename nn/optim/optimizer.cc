#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "core/tensor/impl.h"
#include "core/tensordict/tree.h"
#include "nn/optim/group.h"
#include "nn/optim/pytorch_state.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::optim {

using namespace detail;

Parameters::Parameters(Parts parts) {
  for (const Part& part : parts) insert(end(), part.tensors.begin(), part.tensors.end());
}

Parameters::Parameters(const TensorDict& named) {
  for (const Key& key : named.keys(all_leaves)) push_back(named[key]), names_.push_back(key.path());
}

Optimizer::Optimizer() = default;
Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::add(std::unique_ptr<ParameterGroup> group) {
  std::unordered_set<const TensorImpl*> taken;
  for (const auto& old : groups_) {
    for (const auto& slot : old->slots) taken.insert(&impl(slot.parameter));
  }
  for (std::size_t i = 0; i < group->slots.size(); ++i) {
    if (taken.contains(&impl(group->slots[i].parameter)))
      fail("add_param_group: parameter {} is in another group already", i);
  }
  for (const auto& old : groups_) old->outdate_captures();
  groups_.push_back(std::move(group));
}

ParameterGroup& Optimizer::group_at(std::size_t group) const {
  if (group >= groups_.size()) fail("Optimizer: there is no group {}; there are {}", group, groups_.size());
  return *groups_[group];
}

void Optimizer::step() {
  for (const auto& group : groups_) {
    group->note_use();
    for (const auto& slot : group->slots) {
      if (impl(slot.parameter).storage->is_read_only && slot.parameter.grad().defined()) refuse_read_only(group->name);
    }
  }
  const NoGrad no_grad;
  const Override exact(thread_context.autocast, DType::f32);
  for (const auto& group : groups_) group->step();
}

void Optimizer::zero_grad() {
  for (const auto& group : groups_) {
    group->note_use();
    for (const auto& slot : group->slots) slot.parameter.set_grad({});
  }
}

double Optimizer::lr(std::size_t group) const { return group_at(group).lr(); }

void Optimizer::set_lr(double lr) {
  for (const auto& group : groups_) group->set_lr(lr);
}

void Optimizer::set_lr(double lr, std::size_t group) { group_at(group).set_lr(lr); }

// The layout is "<group>/algorithm", "<group>/<option>", "<group>/parameters" (their number), "<group>/names" if there
// are any, and "<group>/<parameter>/<field>".
TensorDict Optimizer::state_dict() const {
  TensorDict state;
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    const ParameterGroup& group = *groups_[g];
    state.set(fmt::format("{}/algorithm", g), group.name).set(fmt::format("{}/lr", g), group.lr());
    for (const auto& [option, value] : group.options()) state.set(fmt::format("{}/{}", g, option), value);
    state.set(fmt::format("{}/parameters", g), group.slots.size());
    if (!group.names.empty()) state.set(fmt::format("{}/names", g), group.names);
    for (std::size_t p = 0; p < group.slots.size(); ++p) {
      for (std::size_t f = 0; f < group.slots[p].state.size(); ++f) {
        state.set(fmt::format("{}/{}/{}", g, p, group.fields[f].name), clone(group.slots[p].state[f]));
      }
    }
  }
  return state;
}

namespace {

std::unique_ptr<ParameterGroup> loaded_group(const ParameterGroup& group, const TensorDict& state, std::size_t number) {
  const auto algorithm = state.get("algorithm").as<std::string>();
  const auto count = state.get("parameters").as<std::size_t>();
  if (algorithm != group.name || count != group.slots.size()) {
    fail("load_state_dict: group {} is {} over {} parameters, but the state is of {} over {}", number, group.name,
         group.slots.size(), algorithm, count);
  }
  const auto names = state.get("names", List()).as<std::vector<std::string>>();
  const auto [own, other] = std::ranges::mismatch(group.names, names);
  if (own != group.names.end() && other != names.end()) {
    fail(R"(load_state_dict: parameter {} of group {} is "{}", but the state's is "{}"; list them in the saved order)",
         own - group.names.begin(), number, *own, *other);
  }
  std::vector<Tensor> parameters;
  parameters.reserve(count);
  for (const auto& slot : group.slots) parameters.push_back(slot.parameter);
  std::unique_ptr<ParameterGroup> loaded = group.with_options(parameters, state);
  loaded->names = group.names;
  loaded->initial_lr = group.initial_lr;
  for (std::size_t p = 0; p < count; ++p) {
    auto& slot = loaded->slots[p];
    if (!state.contains(std::to_string(p))) continue;
    for (const auto& field : loaded->fields) {
      const Tensor saved = state[fmt::format("{}/{}", p, field.name)];
      const Shape shape = field.is_count ? Shape() : slot.parameter.shape();
      if (saved.shape() != shape)
        fail(R"(load_state_dict: "{}/{}/{}" has shape {}, not {})", number, p, field.name, saved.shape(), shape);
      slot.state.push_back(empty(shape, ParameterGroup::options_of(field, slot.parameter)).copy_(saved));
    }
  }
  return loaded;
}

}  // namespace

void Optimizer::load_state_dict(const TensorDict& state) {
  if (state.contains("param_groups")) return load_state_dict(from_pytorch(state, groups_));
  if (state.keys().size() != groups_.size()) {
    fail("load_state_dict: the optimizer has {} groups but the state has {} entries", groups_.size(),
         state.keys().size());
  }
  const NoGrad no_grad;
  std::vector<std::unique_ptr<ParameterGroup>> loaded(groups_.size());
  for (std::size_t g = 0; g < groups_.size(); ++g)
    loaded[g] = loaded_group(*groups_[g], state.child(std::to_string(g)), g);
  groups_ = std::move(loaded);
}

}  // namespace sheaf::optim
