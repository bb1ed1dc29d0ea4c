#pragma once

#include <vector>

#include "sheaf/optim.h"

namespace sheaf::nn {

/// Scales the gradients down so that their joint Euclidean norm is at most `max_norm`, and returns the norm from
/// before. Does not wait for the device.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm);

/// Clamps each element of the gradients to ±`clip_value`.
void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value);

/// Over several lists.
inline Tensor clip_grad_norm_(optim::Parameters::Parts parts, double max_norm) {
  return clip_grad_norm_(optim::Parameters(parts), max_norm);
}
inline void clip_grad_value_(optim::Parameters::Parts parts, double clip_value) {
  clip_grad_value_(optim::Parameters(parts), clip_value);
}

}  // namespace sheaf::nn
