#pragma once

#include "sheaf/nn/activations.h"
#include "sheaf/nn/clip.h"
#include "sheaf/nn/extractor.h"
#include "sheaf/nn/init.h"
#include "sheaf/nn/keyed.h"
#include "sheaf/nn/linear.h"
#include "sheaf/nn/module.h"
#include "sheaf/nn/recurrent.h"
#include "sheaf/nn/sequential.h"
#include "sheaf/nn/tensordict_module.h"
