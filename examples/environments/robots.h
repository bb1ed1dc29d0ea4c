#pragma once

#include "environments/environments.h"

/// Gymnasium's v5 tasks, on MuJoCo. Throws in a build that lacks it.
std::unique_ptr<Environments> make_robots(const Flags& flags, int count, std::uint64_t seed);
