#include "core/program/trace.h"

#include <algorithm>
#include <mutex>

#include "core/autograd/leaf.h"
#include "core/base/fail.h"
#include "core/jobs/submit.h"

namespace sheaf::detail {
namespace {

std::weak_ptr<void> lifetime_of(Leaf& leaf) {
  static constinit std::mutex mutex;  // Steps on several threads may share a leaf.
  const std::lock_guard lock(mutex);
  if (!leaf.lifetime) leaf.lifetime = std::make_shared<char>();
  return leaf.lifetime;
}

const Storage* gradient_memory(const TensorImpl& leaf) {
  const TensorImpl* buffer = TensorAccess::pointer(leaf.leaf->buffer);
  return buffer != nullptr ? buffer->storage.get() : nullptr;
}

std::string replaces(const Shape& shape) {
  return fmt::format(
      "replaces a tensor of shape {} that it has used, and a replay would use the old one; write to it with copy_",
      shape);
}

}  // namespace

Trace::Trace(Device device, std::shared_ptr<Peers>& peers) : device_(device), peers_(&peers) {
  static constinit std::atomic<std::uint64_t> made = 0;
  serial_ = ++made;
}

const Trace* Trace::current() {
  for (const Observer* observer = thread_context.observer; observer != nullptr; observer = observer->outer) {
    if (const auto* trace = dynamic_cast<const Trace*>(observer)) return trace;
  }
  return nullptr;
}

Trace::LeafState Trace::state_of(const TensorImpl& leaf) { return {leaf.requires_grad, leaf.leaf->has_grad}; }

const Trace::Memory* Trace::find(const Storage& storage) const {
  const auto found = memory_at_.find(&storage);
  return found != memory_at_.end() && !memories_[found->second].lifetime.expired() ? &memories_[found->second]
                                                                                   : nullptr;
}

Trace::Memory& Trace::memory_of(const Address& address) {
  Storage& storage = *address.storage;
  if (!uses(storage)) {
    memory_at_[&storage] = memories_.size();
    memories_.push_back({&storage, storage.lifetime(), address.shape ? *address.shape : Shape(), storage.device});
    memories_.back().generation = storage.generation;
    memories_.back().trained_leaves = storage.trained_leaves;
  }
  return memories_[memory_at_[&storage]];
}

bool Trace::writes(const Storage& storage) const {
  const Memory* memory = find(storage);
  return memory != nullptr && memory->is_written;
}

void Trace::on_job(const Job& job) {
  for (const Range& range : job.ranges()) {
    Memory& memory = memory_of(range.first);
    memory.is_written |= range.use != Use::read;
    memory.is_exposed |= memory.storage->is_exposed();
  }
  job.pass_to(next());
}

void Trace::on_new(Storage& storage) {
  Memory& memory = memory_of({storage.data, &storage, nullptr});
  memory.is_new = memory.is_written = true;
}

void Trace::on_look(TensorImpl& tensor) {
  if (memory_of(tensor.address()).is_new || !tensor.leaf) return;
  const auto found = leaf_at_.find(&tensor);
  if (found != leaf_at_.end() && !leaves_[found->second].lifetime.expired()) return;
  leaf_at_[&tensor] = leaves_.size();
  leaves_.push_back({&tensor, lifetime_of(*tensor.leaf), gradient_memory(tensor), state_of(tensor), {}});
}

void Trace::on_flag(const std::shared_ptr<const std::atomic<bool>>& flag) {
  if (std::ranges::find(flags_, flag, &FlagUse::flag) == flags_.end()) flags_.push_back({flag, *flag});
}

void Trace::on_history(const TensorImpl& tensor) {
  const Memory& memory = memory_of(tensor.address());
  if (!memory.is_new && !memory.is_input) histories_.push_back(handle(const_cast<TensorImpl&>(tensor)));
}

std::string Trace::flaw_of(const Memory& memory) const {
  if (memory.is_exposed && memory.device != device_) {
    return fmt::format("uses borrowed memory on {}, whose changes a replay cannot see; pass it in the TensorDict",
                       memory.device);
  }
  if (memory.is_new) return {};
  if (memory.lifetime.expired()) return replaces(memory.shape);
  if (memory.device == device_) return {};
  // A recording refuses any work on another GPU, and says so more clearly.
  if (memory.is_written && (memory.device.is_cpu() || is_capturing())) {
    return fmt::format("changes a tensor or draws from a generator on {}, which a replay cannot repeat; keep it on {}",
                       memory.device, device_);
  }
  return {};
}

std::string Trace::finish() {
  std::string flaw;
  for (const Memory& memory : memories_) {
    if (flaw.empty()) flaw = flaw_of(memory);
  }
  std::erase_if(memories_, [](const Memory& memory) { return memory.lifetime.expired(); });
  memory_at_.clear();
  for (std::size_t i = 0; i < memories_.size(); ++i) {
    Memory& memory = memories_[i];
    Storage& storage = *memory.storage;
    memory_at_[&storage] = i;
    memory.version = storage.version();
    // A leaf that the run made, and that lives on, is no change for the next call.
    if (std::exchange(memory.generation, storage.generation) != storage.generation)
      memory.trained_leaves = storage.trained_leaves;
    if (memory.device != device_) continue;
    const Use use = memory.is_written ? Use::update : Use::read;
    ranges_.push_back({use, {storage.data, &storage, nullptr}, DType::u8, {storage.bytes}, {1}});
  }
  leaf_at_.clear();
  std::erase_if(leaves_, [](const LeafUse& leaf) { return leaf.lifetime.expired(); });
  for (LeafUse& leaf : leaves_) {
    const Storage* buffer = gradient_memory(*leaf.tensor);
    const auto old = memory_at_.find(leaf.buffer);
    if (flaw.empty() && buffer != leaf.buffer && old != memory_at_.end() && !memories_[old->second].is_new) {
      flaw =
          "uses a gradient and holds on to it during the next backward pass, which then needs other memory; keep "
          "a clone()";
    }
    leaf.buffer = memory_at_.contains(buffer) ? buffer : nullptr;
    leaf.after = state_of(*leaf.tensor);
  }
  return flaw;
}

std::string Trace::flaw_after(const Trace& before) const {
  for (const Memory& memory : before.memories_) {
    if (memory.is_new || memory.is_input) continue;
    if (memory.lifetime.expired() || !uses(*memory.storage)) return replaces(memory.shape);
  }
  return {};
}

bool Trace::is_stale() const {
  // A kernel takes a CPU scalar by value.
  const auto is_lost = [&](const Memory& memory) {
    if (memory.lifetime.expired() || memory.storage->generation != memory.generation) return true;
    return memory.device != device_ && (memory.storage->version() != memory.version || memory.storage->is_exposed());
  };
  const auto has_moved = [](const LeafUse& leaf) {
    return leaf.lifetime.expired() || (leaf.buffer != nullptr && gradient_memory(*leaf.tensor) != leaf.buffer);
  };
  return std::ranges::any_of(memories_, is_lost) || std::ranges::any_of(leaves_, has_moved);
}

bool Trace::applies_now() const {
  const auto is_as_found = [](const Memory& memory) { return memory.storage->trained_leaves == memory.trained_leaves; };
  return std::ranges::all_of(memories_, is_as_found) &&
         std::ranges::all_of(flags_, [](const FlagUse& use) { return *use.flag == use.value; }) &&
         std::ranges::all_of(leaves_, [](const LeafUse& leaf) { return state_of(*leaf.tensor) == leaf.before; });
}

void Trace::repeat_effects() const {
  for (const LeafUse& leaf : leaves_) {
    if (leaf.after == leaf.before) continue;  // Other threads may be reading a leaf that the run only read.
    leaf.tensor->set_requires_grad(leaf.after.requires_grad);
    leaf.tensor->leaf->has_grad = leaf.after.has_grad;
  }
}

void Trace::retract_gradients() const {
  for (const LeafUse& leaf : leaves_) {
    if (leaf.lifetime.expired()) continue;
    leaf.tensor->leaf->has_grad = leaf.before.has_grad && gradient_memory(*leaf.tensor) == leaf.buffer;
  }
}

}  // namespace sheaf::detail
