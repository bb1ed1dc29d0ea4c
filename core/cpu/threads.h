#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/immovable.h"

namespace sheaf::detail::cpu {

/// Elements of light work below which waking a second thread costs more than it saves.
inline constexpr std::int64_t parallel_grain = 32768;

/// How many threads the calling one may use.
int thread_budget();

void run_on_threads(int threads, std::int64_t count, void (*body)(const void*, std::int64_t, std::int64_t),
                    const void* context);

/// Calls `body(begin, end)` on ranges that cover [0, count). `cost` is the work per item, in elements.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  const std::int64_t worthwhile = std::min(count, count * cost / parallel_grain);
  const int threads = worthwhile < 2 ? 1 : static_cast<int>(std::min<std::int64_t>(worthwhile, thread_budget()));
  if (threads == 1) return body(std::int64_t{0}, count);
  const auto call = [](const void* context, std::int64_t begin, std::int64_t end) {
    (*static_cast<const Body*>(context))(begin, end);
  };
  run_on_threads(threads, count, call, &body);
}

/// Holds oneDNN, which asks OpenMP, to our budget for a scope.
class BudgetForOpenMP : Immovable {
 public:
  BudgetForOpenMP();
  ~BudgetForOpenMP();

 private:
  int previous_;
};

}  // namespace sheaf::detail::cpu
