#pragma once

// Lets a Profiler or a CapturedStep see what ops do. While there is none, that costs an op a few loads of one word.

#include <atomic>

namespace sheaf::detail {

struct Storage;
struct TensorImpl;

/// How many are watching, on any thread.
extern constinit std::atomic<int> observers;

inline bool is_observed() { return __builtin_expect(observers.load(std::memory_order_relaxed), 0) != 0; }

// Call these only when `is_observed`.
void observe_new(Storage& storage);
void observe_use(TensorImpl& tensor);
void observe_write(Storage& storage);

}  // namespace sheaf::detail
