#include "core/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <exception>

#include "core/base/context.h"
#include "core/base/counted.h"
#include "core/base/fail.h"
#include "sheaf/runtime.h"

namespace sheaf {
namespace {

constexpr int most_threads = 1024;

std::atomic<int>& budget() {
  static std::atomic<int> threads = omp_get_max_threads();
  return threads;
}

/// A forked child has none of its parent's threads, and OpenMP would wait for them for ever. They may be the user's.
constinit std::atomic<bool> had_threads = false, has_lost_threads = false;
[[maybe_unused]] const int fork_handler = pthread_atfork([] { had_threads = !detail::is_single_threaded(); }, nullptr,
                                                         [] { has_lost_threads = has_lost_threads || had_threads; });

}  // namespace

void set_num_threads(int threads) {
  if (threads < 1 || threads > most_threads) {
    detail::fail("set_num_threads: needs from 1 to {} threads, got {}", most_threads, threads);
  }
  budget() = threads;
}

int get_num_threads() { return detail::cpu::thread_budget(); }

namespace detail::cpu {

int thread_budget() {
  if (has_lost_threads) return 1;
  return thread_context.threads > 0 ? thread_context.threads : budget().load();
}

void run_on_threads(int threads, std::int64_t count, void (*body)(const void*, std::int64_t, std::int64_t),
                    const void* context) {
  std::exception_ptr failure;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int part = 0; part < threads; ++part) {
    try {
      body(context, count * part / threads, count * (part + 1) / threads);
    } catch (...) {  // No exception may leave OpenMP's threads.
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

BudgetForOpenMP::BudgetForOpenMP() : previous_(omp_get_max_threads()) { omp_set_num_threads(thread_budget()); }

BudgetForOpenMP::~BudgetForOpenMP() { omp_set_num_threads(previous_); }

}  // namespace detail::cpu
}  // namespace sheaf
