#include "core/jobs/lines.h"

#include <atomic>

#include "core/base/fail.h"
#include "core/cpu/threads.h"
#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {
namespace {

template <class Line>
void for_each_line(std::int64_t lines, std::int64_t length, const Line& line) {
  parallel_for(lines, length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) line(i);
  });
}

}  // namespace

void run(const Cumsum& job) {
  with_compute_type(job.dtype, [&]<class T>(T) {
    for_each_line(job.outer * job.inner, job.length, [&](std::int64_t i) { cumsum_line<T>(job, i); });
  });
}

void run(const Cumprod& job) {
  with_compute_type(job.dtype, [&]<class T>(T) {
    for_each_line(job.outer * job.inner, job.length, [&](std::int64_t i) { cumprod_line<T>(job, i); });
  });
}

void run(const Gae& job) {
  with_real_type(job.dtype, [&]<class T>(T) {
    for_each_line(job.outer * job.inner, job.length, [&](std::int64_t i) { gae_line<T>(job, i); });
  });
}

void run(const Categorical& job) {
  std::atomic<bool> has_failed = false;
  with_real_type(job.dtype, [&]<class T>(T) {
    for_each_line(job.count, 8 * job.classes, [&](std::int64_t i) {
      if (!categorical_line<T>(job, i)) has_failed = true;
    });
  });
  if (has_failed) fail(no_class_message, "Categorical");
}

}  // namespace sheaf::detail::cpu
