#pragma once

#include "tests/support/testing.h"

/// Declares `name`, a list of this back end's first devices, or skips the test if there are too few.
#define NEED_DEVICES(name, count)                  \
  const std::vector<Device> name = devices(count); \
  if ((name).empty()) GTEST_SKIP() << "needs " << (count) << " GPUs"
