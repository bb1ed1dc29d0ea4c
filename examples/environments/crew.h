#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

/// Threads for jobs of some microseconds. The caller works too, and waits only for jobs that have begun. OpenMP would
/// wait for every thread, which takes milliseconds whenever another program has one's core.
class Crew {
 public:
  explicit Crew(int helpers) {
    for (int i = 0; i < helpers; ++i) helpers_.emplace_back([this] { help(); });
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    unclaimed_ = -1;
    unclaimed_.notify_all();
  }

  /// Calls `job` with each number under `count`, and then throws what any call threw.
  void run(int count, const std::function<void(int)>& job) {
    job_ = &job;
    unfinished_ = count;
    unclaimed_ = count;
    unclaimed_.notify_all();
    work();
    while (unfinished_ > 0) std::this_thread::yield();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void work() {
    for (int left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      try {
        (*job_)(left - 1);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        failure_ = std::current_exception();
      }
      --unfinished_;
    }
  }

  void help() {
    while (unclaimed_ >= 0) {
      work();
      // Waking up takes longer than the usual gap between two rounds.
      for (int tries = 0; tries < 200 && unclaimed_ == 0; ++tries) std::this_thread::yield();
      unclaimed_.wait(0);
    }
  }

  const std::function<void(int)>* job_ = nullptr;
  std::atomic<int> unclaimed_ = 0, unfinished_ = 0;
  std::mutex mutex_;
  std::exception_ptr failure_;
  /// Last, so that they end first.
  std::vector<std::jthread> helpers_;
};
