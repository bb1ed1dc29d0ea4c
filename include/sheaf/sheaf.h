#pragma once

// All of sheaf, except the opt-in <sheaf/gpu.h>.

#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/random.h"
#include "sheaf/runtime.h"
#include "sheaf/tensor.h"
