#include "core/jobs/lines.h"

#include "core/cpu/threads.h"
#include "core/jobs/backend.h"
#include "core/jobs/triangles.h"

namespace sheaf::detail::cpu {
namespace {

/// Takes `count` lines, which start `gap` apart, through their steps side by side.
template <class Scan, int Most>
SHEAF_INLINE void scan_together(const auto& job, std::int64_t first, std::int64_t count, std::int64_t gap) {
  typename Scan::State states[Most];
  std::fill_n(states, count, Scan::start());
  const bool is_backward = Scan::starts_at_end(job);
  const std::int64_t step = is_backward ? -job.inner : job.inner;
  for (std::int64_t i = 0, at = first + (is_backward ? (job.length - 1) * job.inner : 0); i < job.length;
       ++i, at += step) {
    for (std::int64_t line = 0; line < (Most > 4 ? count : Most); ++line)
      Scan::step(job, at + line * gap, states[line], true);
  }
}

/// One line alone would wait for each of its own steps, and columns would take one element of each cache line.
template <class Scan>
void scan(const auto& shared) {
  parallel_for(shared.outer * shared.inner, shared.length, [&](std::int64_t line, std::int64_t end) {
    const auto job = shared;  // The stores cannot alias this.
    for (std::int64_t count = 0, outer = line / job.inner, column = line % job.inner; line < end; line += count) {
      const std::int64_t first = outer * job.length * job.inner + column;
      const std::int64_t gap = job.inner > 1 ? 1 : job.length;
      count = job.inner > 1 ? std::min({end - line, job.inner - column, std::int64_t{256}})
                            : std::min<std::int64_t>(end - line, 4);
      if (count > 4) {
        scan_together<Scan, 256>(job, first, count, 1);
      } else if (count == 4) {
        scan_together<Scan, 4>(job, first, count, gap);
      } else {
        count = 1;
        scan_together<Scan, 1>(job, first, 1, 0);
      }
      if (job.inner == 1) {
        outer += count;
      } else if ((column += count) == job.inner) {
        ++outer, column = 0;
      }
    }
  });
}

}  // namespace

void run(const Cumsum& job) {
  with_compute_type(job.dtype, [&]<class T>(T) { scan<SumScan<T>>(job); });
}

void run(const Cumprod& job) {
  if (job.grad.data == nullptr) return with_compute_type(job.dtype, [&]<class T>(T) { scan<ProductScan<T>>(job); });
  parallel_for(job.outer * job.inner, job.length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t line = begin; line < end; ++line)
      job.dtype == DType::f64 ? cumprod_grad_line<double>(job, line) : cumprod_grad_line<float>(job, line);
  });
}

void run(const Gae& job) {
  with_real_type(job.dtype, [&]<class T>(T) { scan<GaeScan<T>>(job); });
}

void run(const Unravel& job) {
  parallel_for(job.count, job.rank, [&](std::int64_t begin, std::int64_t end) {
    const Unravel own = job;  // The stores cannot alias this.
    for (std::int64_t i = begin; i < end; ++i) unravel_line(own, i);
  });
}

void run(const Search& job) {
  with_compute_type(job.dtype, [&]<class T>(T) {
    parallel_for(job.rows * job.count, 16, [&](std::int64_t begin, std::int64_t end) {
      const Search own = job;  // The stores cannot alias this.
      const Divisor count(own.count);
      for (std::int64_t i = begin; i < end;) {
        const std::int64_t row = count.quotient_of(i), stop = std::min((row + 1) * own.count, end);
        for (; i + 8 <= stop; i += 8) search_line<T, 8>(own, row, i);
        for (; i < stop; ++i) search_line<T>(own, row, i);
      }
    });
  });
}

void run(const PickChild& job) {
  parallel_for(job.count, PickChild::fan_out, [&](std::int64_t begin, std::int64_t end) {
    const PickChild own = job;  // The stores cannot alias this.
    for (std::int64_t i = begin; i < end; ++i) {
      // The rows lie far apart, and each takes two cache lines.
      const std::int64_t later = own.parents.as<const std::int64_t>()[std::min(i + 16, end - 1)];
      const double* row = own.weights.as<const double>() + std::min(later, own.rows - 1) * PickChild::fan_out;
      __builtin_prefetch(row), __builtin_prefetch(row + PickChild::fan_out - 1);
      pick_child_line(own, i);
    }
  });
}

void run(const Cholesky& job) {
  parallel_for(job.batch, job.size * job.size * job.size / 8, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      job.dtype == DType::f64 ? factorise<double>(job, i) : factorise<float>(job, i);
  });
}

void run(const TriangularSolve& job) {
  // As many columns as stay in the L1 cache.
  const std::int64_t columns = job.columns.value, width = std::max<std::int64_t>(4096 / job.size, 16);
  parallel_for(job.batch, job.size * job.size * columns / 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      for (std::int64_t first = 0; first < columns; first += width) {
        const std::int64_t count = std::min(width, columns - first);
        job.dtype == DType::f64 ? substitute<double>(job, i, first, count) : substitute<float>(job, i, first, count);
      }
    }
  });
}

void run(const Gamma& job) {
  parallel_for(job.numel, 32, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) gamma_element(job, i);
  });
}

}  // namespace sheaf::detail::cpu
