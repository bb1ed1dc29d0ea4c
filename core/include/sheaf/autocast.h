#pragma once

#include "sheaf/dtype.h"

namespace sheaf {

/// Runs this thread's products in a half type for a scope: `const Autocast autocast(DType::bf16);`. Weights and their
/// gradients stay f32.
///
/// Matrix products, convolutions, attention and recurrent layers convert their inputs to that type. Sums, norms,
/// losses, softmax, exponentials, logarithms and powers give f32. Other ops, ops in place and f64 tensors are left
/// alone.
class [[nodiscard]] Autocast {
 public:
  /// bf16 or f16. With f32, an enclosing Autocast is off for the scope.
  explicit Autocast(DType dtype = DType::bf16);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  DType previous_;
};

bool is_autocast_enabled();

}  // namespace sheaf
