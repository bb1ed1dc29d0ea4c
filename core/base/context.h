#pragma once

// What a thread's ops depend on besides their arguments, and who watches them.

#include <atomic>
#include <memory>
#include <utility>

#include "core/base/immovable.h"
#include "sheaf/dtype.h"

namespace sheaf::detail {

// These belong to higher floors. Here they are only passed along.
class Job;
class Peers;
class StreamScope;
class Tap;
struct Replica;
struct Storage;
struct TensorImpl;
struct VersionShifts;

/// Sees what a thread does. A thread's observers form a chain from the innermost outwards, and the process's comes
/// last.
class Observer {
 public:
  /// Has the job run, by calling `job.pass_to(next())`.
  virtual void on_job(const Job& job) = 0;
  virtual void on_new(Storage& /*storage*/) {}
  /// A block has been taken from a memory cache.
  virtual void on_allocation() {}
  /// A job has queued a kernel on a GPU. A packed one moves 128 bits at a time.
  virtual void on_launch(const char* /*kernel*/, bool /*is_packed*/) {}
  /// Something about a tensor that no job shows is about to be used: its size, its gradient, or whether it needs one.
  virtual void on_look(TensorImpl& /*tensor*/) {}
  /// A setting has been read, such as a module's training flag.
  virtual void on_flag(const std::shared_ptr<const std::atomic<bool>>& /*flag*/) {}
  /// A write in place is about to become part of a tensor's history.
  virtual void on_history(const TensorImpl& /*tensor*/) {}
  /// The user has asked for a GPU's stream, and may queue work there that is no job.
  virtual void on_stream() {}
  /// The thread is about to meet other processes.
  virtual void on_peers(const std::shared_ptr<Peers>& /*peers*/) {}

  Observer* next() const;

  Observer* outer = nullptr;

 protected:
  ~Observer() = default;
};

/// Where a thread is in the user's network, for messages.
struct Site {
  /// Naming modules is slow, so it is done only while this is set.
  bool names_modules = false;
  /// The nn::Module from which paths start, and the name of the innermost one at work. Either may be null.
  const void* root = nullptr;
  const char* module = nullptr;
  /// In a backward pass, the op whose gradient rule is at work.
  const char* rule = nullptr;
};

/// A worker takes all of this from its caller.
struct ThreadContext {
  bool grad_enabled = true;
  /// The type of an Autocast's products, or f32 if there is none.
  DType autocast = DType::f32;
  /// The thread's work is being recorded, for a replay.
  bool is_capturing = false;
  /// The DataParallel replica that the thread works for, and its share of the CPU's threads. Null and 0 elsewhere.
  const Replica* replica = nullptr;
  int threads = 0;
  /// The innermost of each.
  const StreamScope* streams = nullptr;
  Observer* observer = nullptr;
  VersionShifts* shifts = nullptr;
  Tap* tap = nullptr;
  Site site;
};

inline constinit thread_local ThreadContext thread_context;

inline bool is_capturing() { return thread_context.is_capturing; }
inline bool is_autocasting() { return thread_context.autocast != DType::f32; }

/// Sees all threads. It is never destroyed, since another thread may be inside it.
inline constinit std::atomic<Observer*> process_observer = nullptr;

/// Gives a part of the context a value for a scope.
template <class T>
class Override : Immovable {
 public:
  Override(T& place, std::type_identity_t<T> value) : place_(place), before_(std::exchange(place, value)) {}
  ~Override() { place_ = before_; }

 private:
  T &place_, before_;
};

/// Adds an observer to the thread's chain. A user's scopes may end in any order, so it takes out only its own.
class Watch : Immovable {
 public:
  explicit Watch(Observer& observer) : own_(observer) { own_.outer = std::exchange(thread_context.observer, &own_); }
  ~Watch() {
    Observer** link = &thread_context.observer;
    while (*link != nullptr && *link != &own_) link = &(*link)->outer;
    if (*link != nullptr) *link = own_.outer;
  }

 private:
  Observer& own_;
};

inline Observer* first_observer() {
  Observer* own = thread_context.observer;
  return own != nullptr ? own : process_observer.load(std::memory_order_relaxed);
}

inline Observer* Observer::next() const {
  Observer* last = outer != nullptr ? outer : process_observer.load(std::memory_order_relaxed);
  return last != this ? last : nullptr;
}

/// `notify(&Observer::on_new, storage)` calls that on each observer.
void notify(auto event, auto&&... arguments) {
  for (Observer* observer = first_observer(); observer != nullptr; observer = observer->next())
    [[unlikely]] (observer->*event)(arguments...);
}

}  // namespace sheaf::detail
