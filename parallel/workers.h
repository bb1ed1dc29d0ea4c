#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace sheaf::detail {

/// Threads that live as long as a DataParallel. The caller's own thread is worker 0: it would only wait otherwise, and
/// this way it needs no waking and leaves a core free.
class Workers {
 public:
  explicit Workers(std::size_t count);
  ~Workers();

  /// True in a forked child, which has none of the threads.
  bool are_lost() const { return !threads_.empty() && getpid() != process_; }

  /// Runs `task(i)` on the first `count` workers, waits for all, and returns what each threw. One call at a time.
  const std::vector<std::exception_ptr>& run(std::size_t count, const std::function<void(std::size_t)>& task);

 private:
  void serve(std::size_t index);
  void attempt(std::size_t index);
  void stop();
  void announce(std::atomic<std::uint64_t>& counter);
  void await(const std::atomic<std::uint64_t>& counter, std::uint64_t target);

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  /// Rounds begun, and rounds finished summed over the threads.
  std::atomic<std::uint64_t> begun_ = 0, finished_ = 0;
  /// Null tells the threads to end.
  const std::function<void(std::size_t)>* task_ = nullptr;
  std::size_t active_ = 0;
  std::vector<std::exception_ptr> errors_;
  std::vector<std::thread> threads_;
};

}  // namespace sheaf::detail
