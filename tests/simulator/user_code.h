#pragma once

// Included ahead of a plain CUDA source, this lets the host compiler build it for the simulator. Such a source launches
// by cudaLaunchKernelEx, since only nvcc knows the chevrons.

#include "tests/simulator/device_code.h"
// After the definitions above.
#include <cuda_runtime.h>

#define cudaLaunchKernelEx(config, ...) ::sheaf::simulator::launch_kernel(*(config), __VA_ARGS__)
