#include "core/capture/trace.h"

#include <algorithm>
#include <mutex>

#include "core/autograd/leaf.h"
#include "core/fail.h"

namespace sheaf::detail {
namespace {

constinit thread_local Trace* current_trace = nullptr;

/// Steps on several threads may share a tensor.
constinit std::mutex lifetimes_mutex;

/// Makes a storage's owner its own alone, so that the two end together.
struct SoleOwner {
  void operator()(void* /*nothing*/) { owner.reset(); }
  std::shared_ptr<void> owner;
};

std::weak_ptr<void> lifetime_of(Leaf& leaf) {
  const std::lock_guard lock(lifetimes_mutex);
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

std::weak_ptr<void> Storage::lifetime() {
  const std::lock_guard lock(lifetimes_mutex);
  if (std::get_deleter<SoleOwner>(owner_) == nullptr) owner_ = {nullptr, SoleOwner{std::move(owner_)}};
  return owner_;
}

Trace::Scope::Scope(Trace& trace) {
  current_trace = &trace;
  ++observers;
}

Trace::Scope::~Scope() {
  --observers;
  current_trace = nullptr;
}

Trace* Trace::current() { return current_trace; }

Trace::LeafState Trace::state_of(const TensorImpl& leaf) { return {leaf.requires_grad, leaf.leaf->has_grad}; }

const Trace::Memory* Trace::find(const Storage& storage) const {
  const auto found = memory_at_.find(&storage);
  return found != memory_at_.end() && !memories_[found->second].lifetime.expired() ? &memories_[found->second]
                                                                                   : nullptr;
}

Trace::Memory& Trace::add(Storage& storage) {
  memory_at_[&storage] = memories_.size();
  return memories_.emplace_back(Memory{.storage = &storage, .lifetime = storage.lifetime(), .device = storage.device});
}

Trace::Memory& Trace::memory_of(Storage& storage) {
  return uses(storage) ? memories_[memory_at_[&storage]] : add(storage);
}

bool Trace::writes(const Storage& storage) const {
  const Memory* memory = find(storage);
  return memory != nullptr && memory->is_written;
}

void Trace::note_new(Storage& storage) {
  Memory& memory = add(storage);
  memory.is_new = memory.is_written = true;
}

void Trace::note_use(TensorImpl& tensor) {
  if (!uses(*tensor.storage)) add(*tensor.storage).shape = tensor.shape;
  if (tensor.storage->is_exposed()) memory_of(*tensor.storage).is_exposed = true;
  if (!tensor.leaf || memory_of(*tensor.storage).is_new) return;
  const auto found = leaf_at_.find(&tensor);
  if (found != leaf_at_.end() && !leaves_[found->second].lifetime.expired()) return;
  leaf_at_[&tensor] = leaves_.size();
  leaves_.push_back(
      {&tensor, lifetime_of(*tensor.leaf), tensor.storage.get(), gradient_memory(tensor), state_of(tensor), {}});
}

void Trace::note_write(Storage& storage) { memory_of(storage).is_written = true; }

void Trace::note_flag(std::shared_ptr<const std::atomic<bool>> flag) {
  if (std::ranges::find(flags_, flag, &FlagUse::flag) != flags_.end()) return;
  const bool value = *flag;
  flags_.push_back({std::move(flag), value});
}

std::string Trace::flaw_of(const Memory& memory) const {
  if (memory.is_exposed && memory.device != device_) {
    return fmt::format("uses borrowed memory on {}, whose changes a graph cannot see; pass it in the TensorDict",
                       memory.device);
  }
  if (memory.is_new) return {};
  if (memory.lifetime.expired()) return replaces(memory.shape);
  if (memory.device == device_) return {};
  if (memory.is_written) {
    return fmt::format("changes a tensor or draws from a generator on {}, which a graph cannot repeat; keep it on {}",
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
    memory_at_[memories_[i].storage] = i;
    memories_[i].version = memories_[i].storage->version();
    memories_[i].leaves_made = memories_[i].storage->leaves_made;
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
    if (!memory.is_new && (memory.lifetime.expired() || !uses(*memory.storage))) return replaces(memory.shape);
  }
  return {};
}

bool Trace::is_stale() const {
  // A kernel takes a CPU scalar by value.
  const auto is_lost = [&](const Memory& memory) {
    if (memory.lifetime.expired() || memory.storage->leaves_made != memory.leaves_made) return true;
    return memory.device != device_ && (memory.storage->version() != memory.version || memory.storage->is_exposed());
  };
  const auto has_moved = [](const LeafUse& leaf) {
    return leaf.lifetime.expired() || leaf.tensor->storage.get() != leaf.storage ||
           (leaf.buffer != nullptr && gradient_memory(*leaf.tensor) != leaf.buffer);
  };
  return std::ranges::any_of(memories_, is_lost) || std::ranges::any_of(leaves_, has_moved);
}

bool Trace::applies_now() const {
  return std::ranges::all_of(flags_, [](const FlagUse& use) { return *use.flag == use.value; }) &&
         std::ranges::all_of(leaves_, [](const LeafUse& leaf) { return state_of(*leaf.tensor) == leaf.before; });
}

void Trace::repeat_effects() const {
  for (const Memory& memory : memories_) {
    if (memory.is_written && memory.device == device_) memory.storage->mark_changed();
  }
  for (const LeafUse& leaf : leaves_) {
    if (leaf.after == leaf.before) continue;  // Other threads may be reading a leaf that the run only read.
    leaf.tensor->requires_grad = leaf.after.requires_grad;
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
