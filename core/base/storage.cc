#include "core/base/storage.h"

#include <algorithm>
#include <mutex>

#include "core/base/context.h"

namespace sheaf::detail {

// An empty tensor gets memory too: that checks its device, and no kernel ever sees a null pointer.
Storage::Storage(Device where, std::size_t size)
    : bytes(std::max<std::size_t>(size, 1)), device(where), is_from_cache_(true) {
  data = device.is_cpu() ? host_pool::allocate(bytes) : allocate_on_gpu(device, bytes);
  if (first_observer() == nullptr) return;
  notify(&Observer::on_allocation);
  notify(&Observer::on_new, *this);
}

Storage::Storage(Device where, void* first, std::size_t size, std::shared_ptr<void> owner)
    : data(first), bytes(size), device(where), owner_(std::move(owner)) {
  notify(&Observer::on_new, *this);
}

Storage::~Storage() {
  if (is_from_cache_) device.is_cpu() ? host_pool::release(data, bytes) : release_on_gpu(device, data);
}

void release(Storage* storage) noexcept {
  if (storage->drop_reference()) delete storage;
}

std::weak_ptr<void> Storage::lifetime() {
  // Makes the owner this storage's alone, so that the two end together.
  struct SoleOwner {
    void operator()(void* /*nothing*/) { owner.reset(); }

    std::shared_ptr<void> owner;
  };
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (std::get_deleter<SoleOwner>(owner_) == nullptr) owner_ = {nullptr, SoleOwner{std::move(owner_)}};
  return owner_;
}

std::shared_ptr<void> Storage::hold() {
  retain(this);
  ++detached;
  return {this, [](Storage* storage) {
            --storage->detached;
            release(storage);
          }};
}

}  // namespace sheaf::detail
