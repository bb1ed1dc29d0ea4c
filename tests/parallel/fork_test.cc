#include <sheaf/sheaf.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

/// Whether `check` holds in a forked child. One that hangs is ended by an alarm.
bool holds_in_a_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, ThreadedOpsRunOnOneThread) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer misreads OpenMP";
#endif
  const int threads = get_num_threads();
  set_num_threads(2);
  const auto work = [] { return matmul(ones({400, 400}) + 1, ones({400, 400})).mean().item<float>(); };
  EXPECT_EQ(work(), 800);
  EXPECT_TRUE(holds_in_a_child([&] { return work() == 800 && get_num_threads() == 1; }));
  EXPECT_EQ(get_num_threads(), 2);
  set_num_threads(threads);
}

TEST(Fork, DataParallelRefusesAndCanBeDestroyed) {
  auto model = std::optional(parallel::DataParallel(nn::Linear(2, 1), {Device::cpu(0), Device::cpu(1)}));
  const Tensor x = ones({4, 2});
  Tensor loss = Tensor((*model)(x)).sum();
  EXPECT_TRUE(holds_in_a_child([&] {
    const bool does_refuse =
        refuses([&] { (*model)(x); }, {"DataParallel", "forked"}) && refuses([&] { loss.backward(); }, {"forked"});
    loss = {};
    model.reset();
    return does_refuse;
  }));
  EXPECT_NO_THROW(loss.backward());
}

}  // namespace
}  // namespace sheaf::test
