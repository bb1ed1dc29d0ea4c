#pragma once

#include "sheaf/dist/categorical.h"
#include "sheaf/dist/normal.h"
