#include "parallel/replayed_call.h"

#include <algorithm>

#include "core/autograd/node.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"

namespace sheaf::detail {
namespace {

/// The Tuple keeps a Dict from becoming a child.
TensorDict packed(const Value& value) { return {{"value", Tuple::of(value)}}; }
Value unpacked(const TensorDict& td) { return td.get("value")[0]; }

/// The size of `all` if it is not there.
std::size_t position_of(const Tensor& x, const std::vector<Tensor>& all) {
  return std::ranges::find_if(all, [&](const Tensor& own) { return own.defined() && own.is_same(x); }) - all.begin();
}

/// The gradient graph of one run of the module.
class Tape {
 public:
  Tape(Device device, const CaptureOptions& options) : backward_(device, options) {}

  /// Runs `body`. `is_trained` says which of the input's tensors need a gradient. Nothing in the result has a history.
  Value record(const Value& input, const std::string& is_trained, const ReplayedCall::Body& body);
  /// After the run that made it, with the memory that its replays will use.
  void watch(std::span<const Range> ranges);
  /// After that run and each replay.
  void note_forward_pass();
  /// Returns whether it made or replayed a recording.
  bool run_backward(Backward& pass);

  /// One for each tensor of the input and of the result, and undefined where no gradient passes.
  std::vector<Tensor> leaves, roots;
  std::uint64_t forward_passes = 0;

 private:
  struct Watched {
    const Storage* storage;
    std::weak_ptr<void> lifetime;
    /// Its version after the run that made the tape, and after the last forward pass.
    std::uint64_t first, latest;
  };

  void differentiate(TensorDict& grads);

  std::vector<Watched> watched_;
  VersionShifts shifts_;
  Replayer backward_;
};

Value Tape::record(const Value& input, const std::string& is_trained, const ReplayedCall::Body& body) {
  std::vector<Tensor> given;
  const auto enter = [&](const Tensor& x) {
    const bool needs_leaf = is_trained[given.size()] == '1';
    given.push_back(x);
    leaves.push_back(needs_leaf ? detach(x).requires_grad_() : Tensor());
    return needs_leaf ? leaves.back() : x;
  };
  const auto leave = [&](const Tensor& x) {
    const std::size_t leaf = position_of(x, leaves);
    const bool is_root = leaf == leaves.size() && wants_grad(x);
    roots.push_back(is_root ? x : Tensor());
    return leaf < leaves.size() ? given[leaf] : (is_root ? detach(x) : x);
  };
  Value result = map_tensors(body(map_tensors(input, enter)), leave);
  for (Tensor& leaf : leaves) {
    if (leaf.defined() && impl(leaf).references() == 1) leaf = Tensor();  // No op has used it.
  }
  return result;
}

void Tape::watch(std::span<const Range> ranges) {
  for (const Range& range : ranges) {
    Storage& storage = *range.first.storage;
    watched_.push_back({&storage, storage.lifetime(), storage.version(), 0});
  }
}

void Tape::note_forward_pass() {
  ++forward_passes;
  for (Watched& memory : watched_) memory.latest = memory.storage->version();
}

/// Takes the roots' gradients and gives the leaves', each under its number.
void Tape::differentiate(TensorDict& grads) {
  shifts_.of.clear();
  for (const Watched& memory : watched_) {
    if (!memory.lifetime.expired()) shifts_.of[memory.storage] = memory.latest - memory.first;
  }
  const Override shifted(thread_context.shifts, &shifts_);
  std::vector<Tensor> used, seeds;
  for (const auto& [number, grad] : entries_of(grads)) {
    used.push_back(roots[std::stoul(number)]);
    seeds.push_back(grad);
  }
  // A leaf ends each pass as it began, with no gradient and no memory for one.
  const auto clear_leaves = [&] {
    for (const Tensor& leaf : leaves) {
      if (leaf.defined()) leaf.set_grad({}), impl(leaf).leaf->buffer = Tensor();
    }
  };
  clear_leaves();
  if (!used.empty()) backward(used, seeds, {.retain_graph = true});
  grads = {};
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].defined() && leaves[i].grad().defined()) grads.set(std::to_string(i), leaves[i].grad());
  }
  clear_leaves();
}

bool Tape::run_backward(Backward& pass) {
  TensorDict grads;
  int output = 0, input = 0;
  for (std::size_t i = 0; i < roots.size(); ++i) {
    if (!roots[i].defined()) continue;
    const Tensor& grad = pass.grad(output++);
    if (grad.defined() && roots[i].requires_grad()) grads.set(std::to_string(i), grad);
  }
  const std::int64_t before = backward_.replays();
  // A replay checks nothing. A plain pass throws if it needs a tensor that has changed since the forward pass.
  const auto is_in_doubt = [&](const Watched& memory) {
    return !memory.lifetime.expired() && memory.storage->version() != memory.latest &&
           shifts_.needed.contains(memory.storage);
  };
  if (std::ranges::any_of(watched_, is_in_doubt)) {
    differentiate(grads);
  } else {
    backward_.step([this](TensorDict& td) { differentiate(td); }, grads);
  }
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const std::string number = std::to_string(i);
    if (leaves[i].defined()) pass.give(input++, grads.contains(number) ? grads[number] : Tensor());
  }
  return backward_.replays() > before;
}

}  // namespace

Value ReplayedCall::operator()(const Value& input, const Body& body) {
  if (!forward_.is_wanted()) return body(input);
  std::vector<Tensor> originals, detached;
  std::string is_trained;
  TensorDict td = packed(map_tensors(input, [&](const Tensor& x) {
    is_trained += wants_grad(originals.emplace_back(x)) ? '1' : '0';
    return detached.emplace_back(is_trained.back() == '1' ? detach(x) : x);
  }));
  td.set("is_trained", is_trained);

  std::shared_ptr<Tape> tape;
  const auto run = [&](TensorDict& own) {
    tape = std::make_shared<Tape>(device_, options_);
    own = packed(tape->record(unpacked(own), is_trained, body));
  };
  StepRecording* recording = forward_.step(std::cref(run), td);
  if (recording != nullptr && tape) tape->watch(recording->ranges()), recording->leftovers = tape;
  if (!tape) tape = std::static_pointer_cast<Tape>(recording->leftovers);
  tape->note_forward_pass();

  std::vector<Tensor> outputs;
  auto root = tape->roots.begin();
  Value result = map_tensors(unpacked(td), [&](const Tensor& x) {
    if (root++->defined()) return outputs.emplace_back(x);
    const std::size_t same = position_of(x, detached);
    return same < detached.size() ? originals[same] : x;
  });
  if (outputs.empty()) return result;

  auto claim = std::make_shared<char>();
  if (recording != nullptr) recording->claim = claim;
  auto rule = [tape, claim, own_pass = tape->forward_passes, replays = backward_replays_](Backward& pass) mutable {
    if (tape->forward_passes != own_pass) {
      fail(
          "DataParallel: a later call has been replayed over what this backward pass needs, since the call had a "
          "backward pass already; give that one retain_graph");
    }
    *replays += tape->run_backward(pass) ? 1 : 0;
    if (!pass.retains_graph()) claim.reset();
  };
  Recording node("DataParallel's replay", originals.size(), Reusable{std::move(rule)});
  for (std::size_t i = 0; i < originals.size(); ++i) {
    if (tape->leaves[i].defined()) node.input(originals[i]);
  }
  for (const Tensor& output : outputs) node.output(output);
  return result;
}

}  // namespace sheaf::detail
