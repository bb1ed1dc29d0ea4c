#pragma once

// Every op on tensors. Names, argument order, broadcasting and type promotion are PyTorch's.

#include "sheaf/ops/attention.h"
#include "sheaf/ops/copy.h"
#include "sheaf/ops/creation.h"
#include "sheaf/ops/elementwise.h"
#include "sheaf/ops/images.h"
#include "sheaf/ops/indexing.h"
#include "sheaf/ops/join.h"
#include "sheaf/ops/linalg.h"
#include "sheaf/ops/reductions.h"
#include "sheaf/ops/scans.h"
#include "sheaf/ops/views.h"
