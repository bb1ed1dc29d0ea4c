#pragma once

// Every kind of job. A job is a plain struct that describes one piece of work, and is never empty. Ops check the
// arguments and allocate the results before they make one.
//
// Each has a `name` for profiles and messages, a `device` or else a `loop` that has one, and a `list`. That calls
// `range(use, address, dtype, count)` or `range(use, address, dtype, sizes, strides)` for all the memory that the job
// uses. Absent operands that it would only read may be listed too. Each address is passed once, as the member itself
// and not a copy, since a recording moves jobs to other memory that way.

#include "core/jobs/kinds/fusions.h"
#include "core/jobs/kinds/indexing.h"
#include "core/jobs/kinds/maps.h"
#include "core/jobs/kinds/matrices.h"
#include "core/jobs/kinds/random.h"
#include "core/jobs/kinds/reductions.h"
#include "core/jobs/kinds/traffic.h"
#include "core/jobs/kinds/windows.h"

// clang-format off
#define SHEAF_JOBS(X)                                                                                               \
  X(Map) X(MapList) X(Fused) X(RowWise) X(Iota) X(ExtractScale) X(ExtractScaleGrad) X(Adam)                         \
  X(Reduce) X(ListNorm) X(Cumsum) X(Cumprod) X(Gae)                                                                 \
  X(Gemm) X(Cholesky) X(TriangularSolve)                                                                            \
  X(Patches) X(Convolution) X(Pooling)                                                                                 \
  X(RowCopies) X(Indexed) X(Bounds) X(Nonzero) X(Unravel) X(Sort) X(Search) X(PickChild)                              \
  X(Random) X(Gamma)                                                                                                \
  X(Chain) X(Sums)                                                                                                  \
  X(Transfer) X(Collective) X(Lend) X(Wait) X(Replay)
// clang-format on
