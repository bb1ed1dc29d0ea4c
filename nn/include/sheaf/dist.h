#pragma once

#include "sheaf/dist/bernoulli.h"
#include "sheaf/dist/beta.h"
#include "sheaf/dist/categorical.h"
#include "sheaf/dist/multivariate_normal.h"
#include "sheaf/dist/normal.h"
