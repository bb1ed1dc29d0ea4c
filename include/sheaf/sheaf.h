#pragma once

// All of sheaf, except the opt-in <sheaf/gpu.h> and <sheaf/mpi.h>.

#include "sheaf/accessor.h"
#include "sheaf/autocast.h"
#include "sheaf/autograd.h"
#include "sheaf/borrow.h"
#include "sheaf/capture.h"
#include "sheaf/dist.h"
#include "sheaf/files.h"
#include "sheaf/nn.h"
#include "sheaf/ops.h"
#include "sheaf/optim.h"
#include "sheaf/parallel.h"
#include "sheaf/profiler.h"
#include "sheaf/random.h"
#include "sheaf/replay.h"
#include "sheaf/runtime.h"
#include "sheaf/schedules.h"
#include "sheaf/summary_writer.h"
#include "sheaf/tensor.h"
#include "sheaf/tensordict.h"
#include "sheaf/value.h"
