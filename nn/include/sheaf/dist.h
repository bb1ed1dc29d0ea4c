#pragma once

#include "sheaf/dist/normal.h"
