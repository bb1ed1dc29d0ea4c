#pragma once

#include "tests/ops/cases.h"

namespace sheaf::test {

/// Puts given tensors in place of a module's parameters, history and all. They may be of another size.
class Substitution final : public nn::Members {
 public:
  explicit Substitution(const Tensor* first) : next_(first) {}

 private:
  void visit(std::string_view /*name*/, Tensor& tensor, bool is_parameter) override {
    if (!is_parameter) return;
    if (tensor.dim() != next_->dim()) throw Error("the parameters are not in PyTorch's order");
    tensor = *next_++;
  }
  void visit(std::string_view /*name*/, nn::Module& child) override { child.members(*this); }

  const Tensor* next_;
};

/// `module`, with the inputs from `first` on as its parameters.
template <class M>
M with(M module, const Tensors& x, std::size_t first) {
  Substitution substitution(&x[first]);
  module.members(substitution);
  return module;
}

}  // namespace sheaf::test
