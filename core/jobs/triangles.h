#pragma once

// The work of the jobs on triangular matrices. Inner loops run along rows, so that a CPU can vectorise them.

#include <cmath>

#include "core/jobs/kinds/matrices.h"

namespace sheaf::detail {

/// Each column of the factor is also kept as a row above the diagonal, until it has been taken from the rest.
template <class T>
SHEAF_INLINE void factorise(const Cholesky& job, std::int64_t matrix) {
  const std::int64_t size = job.size;
  T* a = job.matrices.as<T>() + matrix * size * size;
  int failure = 0;
  for (std::int64_t j = 0; j < size; ++j) {
    T* column = a + j * size;
    if (!(column[j] > 0) && failure == 0) failure = static_cast<int>(j) + 1;
    column[j] = std::sqrt(column[j]);
    const T inverse = 1 / column[j];
    for (std::int64_t i = j + 1; i < size; ++i) column[i] = a[i * size + j] *= inverse;
    for (std::int64_t i = j + 1; i < size; ++i) {
      T* row = a + i * size;
      const T factor = row[j];
      for (std::int64_t k = j + 1; k <= i; ++k) row[k] -= factor * column[k];
    }
    for (std::int64_t i = j + 1; i < size; ++i) column[i] = 0;
  }
  job.failures.as<int>()[matrix] = failure;
}

/// Solves for `count` columns of one matrix.
template <class T>
SHEAF_INLINE void substitute(const TriangularSolve& job, std::int64_t matrix, std::int64_t first, std::int64_t count) {
  const std::int64_t size = job.size, width = job.columns.value, down = job.strides[1], across = job.strides[2];
  const T* a = job.triangles.as<const T>() + matrix * job.strides[0];
  T* x = job.sides.as<T>() + matrix * size * width + first;
  for (std::int64_t step = 0; step < size; ++step) {
    const std::int64_t j = job.is_upper ? size - 1 - step : step, begin = job.is_upper ? 0 : j + 1,
                       end = job.is_upper ? j : size;
    T* solved = x + j * width;
    const T pivot = job.has_unit_diagonal ? T(1) : a[j * (down + across)];
    for (std::int64_t k = 0; k < count; ++k) solved[k] /= pivot;
    if (count == 1) {
      for (std::int64_t i = begin; i < end; ++i) x[i * width] -= a[i * down + j * across] * *solved;
      continue;
    }
    for (std::int64_t i = begin; i < end; ++i) {
      T* row = x + i * width;
      const T factor = a[i * down + j * across];
      for (std::int64_t k = 0; k < count; ++k) row[k] -= factor * solved[k];
    }
  }
}

}  // namespace sheaf::detail
