#include "sheaf/nn/dropout.h"

#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "sheaf/ops.h"

namespace sheaf::nn {
namespace {

double checked(double p) {
  if (!(p >= 0 && p <= 1)) detail::fail("dropout: p must be from 0 to 1, got {}", p);
  return p;
}

}  // namespace

Tensor dropout(const Tensor& x, double p, const std::optional<Generator>& generator) {
  detail::require_floating_point("dropout", x.dtype());
  return detail::drop_out(x, checked(p), generator);
}

Dropout::Dropout(double p) : p_(checked(p)) {}

std::string Dropout::describe() const { return fmt::format("Dropout({})", p_); }

}  // namespace sheaf::nn
