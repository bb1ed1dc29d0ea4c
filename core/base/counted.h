#pragma once

#include <atomic>
#include <utility>
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include "core/base/host_pool.h"

namespace sheaf::detail {

/// False once the process has started a second thread, and where the C library cannot tell.
inline bool is_single_threaded() {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded != 0;
#else
  return false;
#endif
}

/// Returns the old count. An atomic write costs as much as the rest of a view, so, like `std::shared_ptr`, it is left
/// out until the process starts a second thread.
inline int add_to_count(std::atomic<int>& count, int change, std::memory_order order = std::memory_order_relaxed) {
  if (!is_single_threaded()) return count.fetch_add(change, order);
  const int old = count.load(std::memory_order_relaxed);
  count.store(old + change, std::memory_order_relaxed);
  return old;
}

/// The base of pooled objects that count their own references. A new one has one.
class Counted : public Pooled {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  int references() const { return references_.load(std::memory_order_acquire); }
  void add_reference() { add_to_count(references_, 1); }
  /// True if that was the last one. A sole owner has nobody to race with, and skips the atomic write.
  bool drop_reference() { return references() == 1 || add_to_count(references_, -1, std::memory_order_acq_rel) == 1; }

 private:
  std::atomic<int> references_ = 1;
};

/// Owns one reference to a Counted `T`, through `retain(T*)` and `release(T*)`. So `T` may be incomplete.
template <class T>
class Ref {
 public:
  Ref() = default;
  /// Takes over the reference of a new object.
  explicit Ref(T* object) : object_(object) {}
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) retain(object_);
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) release(object_);
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  T* object_ = nullptr;
};

}  // namespace sheaf::detail
