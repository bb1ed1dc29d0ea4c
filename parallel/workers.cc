#include "parallel/workers.h"

#include <chrono>
#include <memory>

#include "core/base/fail.h"

namespace sheaf::detail {

Workers::Workers(std::size_t count) {
  errors_.resize(count);
  try {
    for (std::size_t index = 1; index < count; ++index) threads_.emplace_back([this, index] { serve(index); });
  } catch (const std::system_error& error) {
    stop();
    fail("DataParallel: cannot start {} threads: {}", count - 1, error.what());
  }
}

Workers::~Workers() {
  if (!are_lost()) {
    stop();
    return;
  }
  // The destructors of these would wait for the threads, so fresh objects take their place.
  for (std::thread& thread : threads_) std::construct_at(&thread);
  std::construct_at(&changed_);
}

void Workers::stop() {
  task_ = nullptr;
  announce(begun_);
  for (std::thread& thread : threads_) thread.join();
}

const std::vector<std::exception_ptr>& Workers::run(std::size_t count, const std::function<void(std::size_t)>& task) {
  std::fill(errors_.begin(), errors_.end(), nullptr);
  task_ = &task;
  active_ = count;
  if (count > 1) announce(begun_);
  attempt(0);
  await(finished_, begun_ * threads_.size());
  return errors_;
}

void Workers::serve(std::size_t index) {
  for (std::uint64_t round = 1;; ++round) {
    await(begun_, round);
    if (task_ == nullptr) return;
    if (index < active_) attempt(index);
    announce(finished_);
  }
}

void Workers::attempt(std::size_t index) {
  try {
    (*task_)(index);
  } catch (...) {
    errors_[index] = std::current_exception();
  }
}

void Workers::announce(std::atomic<std::uint64_t>& counter) {
  const std::lock_guard lock(mutex_);
  ++counter;
  changed_.notify_all();
}

// Waking from sleep takes longer than a small network's step, so a thread first stays awake for a moment. It yields
// meanwhile, in case there are fewer cores than workers.
void Workers::await(const std::atomic<std::uint64_t>& counter, std::uint64_t target) {
  using Clock = std::chrono::steady_clock;
  const auto has_arrived = [&] { return counter >= target; };
  if (has_arrived()) return;
  for (const auto until = Clock::now() + std::chrono::microseconds(200); Clock::now() < until;
       std::this_thread::yield()) {
    if (has_arrived()) return;
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, has_arrived);
}

}  // namespace sheaf::detail
