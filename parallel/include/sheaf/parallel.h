#pragma once

#include "sheaf/parallel/data_parallel.h"
#include "sheaf/parallel/scatter_gather.h"
