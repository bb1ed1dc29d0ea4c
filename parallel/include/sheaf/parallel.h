#pragma once

#include "sheaf/parallel/data_parallel.h"
#include "sheaf/parallel/distributed_data_parallel.h"
#include "sheaf/parallel/process_group.h"
#include "sheaf/parallel/scatter_gather.h"
