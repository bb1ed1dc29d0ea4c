#include <cmath>

#include "core/ops/checks.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/replay.h"

namespace sheaf {

using namespace detail;

namespace {

double not_negative(const char* name, double value) {
  if (!(value >= 0 && value < INFINITY))
    fail("PrioritizedReplayBuffer: {} must be finite and not negative, got {}", name, value);
  return value;
}

/// `message` gets the first position that fails. A GPU throws only later, so this also gives the answer, for the caller
/// to hold back its writes.
Tensor all_hold(const Tensor& conditions, const char* message) {
  check_bounds("update_priority", where(conditions, -1, arange(conditions.numel(), {.device = conditions.device()})),
               -1, -1, message);
  return all(conditions);
}

}  // namespace

PrioritizedReplayBuffer::PrioritizedReplayBuffer(std::int64_t capacity, const PrioritizedReplayOptions& options)
    : ReplayBuffer(capacity, {options.device, options.done_key, options.generator}),
      alpha_(not_negative("alpha", options.alpha)),
      eps_(not_negative("eps", options.eps)),
      beta_(full({}, not_negative("beta", options.beta), {DType::f64, options.device})) {
  PrioritizedReplayBuffer::clear();
}

void PrioritizedReplayBuffer::clear() {
  ReplayBuffer::clear();
  highest_weight_ = full_like(beta_, std::pow(1 + eps_, alpha_));
  tree_ = PriorityTree(capacity(), device());
}

void PrioritizedReplayBuffer::check_keys(const TensorDict& steps) const {
  for (const char* key : {"index", "priority_weight"}) {
    if (steps.contains(key))
      fail(R"(PrioritizedReplayBuffer: its samples get their own "{}"; rename or exclude() yours)", key);
  }
}

void PrioritizedReplayBuffer::on_write(const Tensor& indices) { tree_.set(indices, highest_weight_); }

void PrioritizedReplayBuffer::set_beta(double beta) { beta_.fill_(not_negative("beta", beta)); }

TensorDict PrioritizedReplayBuffer::sample(std::int64_t batch_size) const {
  if (batch_size < 1) fail("sample: the batch size must be at least 1, got {}", batch_size);
  const TensorDict& all = rows("sample");
  const Tensor index = tree_.draw(batch_size, options().generator);
  TensorDict batch = all[index];
  // It is over 1 only if every priority is 0.
  const Tensor ratio = clamp_max(tree_.least() / tree_.weights()[index], 1);
  batch.set("index", index).set("priority_weight", to(pow(ratio, beta_), DType::f32));
  return batch;
}

void PrioritizedReplayBuffer::update_priority(const Tensor& index, const Tensor& priority) {
  rows("update_priority");
  if (index.dtype() != DType::i64 && index.dtype() != DType::i32)
    fail("update_priority: the index must be i64 or i32, got {}", index.dtype());
  if (squeeze(priority).shape() != squeeze(index).shape() && priority.numel() != 1)
    fail("update_priority: the index has shape {}, but the priorities {}", index.shape(), priority.shape());
  if (index.numel() == 0) return;
  const NoGrad no_grad;
  // Where they are, so that those on the host are refused at once.
  const Tensor given = to(flatten(priority), DType::f64), powers = pow(given + eps_, alpha_);
  const Tensor are_sound = all_hold((given >= 0) & isfinite(given) & (powers <= PriorityTree::highest),
                                    "{0}: the priority at position {1} is negative, NaN, infinite or too large to sum");
  const Tensor places = flatten(to(index, device(), DType::i64));
  const Tensor is_accepted = all_hold((places >= 0) & (places < filled()),
                                      "{0}: the index at position {1} is not that of a row in the buffer") &
                             are_sound;

  const auto [sorted, order] = sort(where(is_accepted, places, 0));
  const Tensor last_of_each = order[searchsorted(sorted, sorted, {.right = true}) - 1];
  const Tensor wanted = clamp_min(expand(to(powers, device()), places.shape())[last_of_each], PriorityTree::lowest);
  const Tensor weights = where(is_accepted, wanted, tree_.weights()[sorted]);
  tree_.set(sorted, weights);
  highest_weight_.copy_(maximum(highest_weight_, max(weights)));
}

TensorDict PrioritizedReplayBuffer::state_dict() const {
  TensorDict state = ReplayBuffer::state_dict();
  state.set("weights", tree_.weights()[Slice(0, size())]).set("highest_weight", highest_weight_.item<double>());
  return state.set("alpha", alpha_).set("beta", beta_.item<double>()).set("eps", eps_);
}

void PrioritizedReplayBuffer::load_state_dict(const TensorDict& state) {
  if (!state.contains("weights"))
    fail("load_state_dict: the state has no priorities, so it needs a plain ReplayBuffer");
  const auto number = [&](const char* key) { return not_negative(key, state.get(key).as<double>()); };
  const Tensor weights = to(state["weights"], device(), DType::f64);
  const double alpha = number("alpha"), beta = number("beta"), eps = number("eps"), highest = number("highest_weight");
  const std::int64_t count = state.contains("rows") ? state.child("rows").numel() : 0;
  if (weights.shape() != Shape{count} || count > capacity() ||
      !all((weights > 0) & (weights <= highest)).item<bool>()) {
    fail(
        "load_state_dict: a buffer of capacity {} needs a positive weight for each of the state's {} rows, got shape "
        "{}",
        capacity(), count, weights.shape());
  }
  PriorityTree tree(capacity(), device());
  if (count > 0) tree.set(arange(count, {.device = device()}), weights);
  ReplayBuffer::load_state_dict(state.exclude({"weights"}));
  tree_ = std::move(tree), alpha_ = alpha, eps_ = eps;
  beta_.fill_(beta), highest_weight_.fill_(highest);
}

}  // namespace sheaf
