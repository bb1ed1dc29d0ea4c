#pragma once

// Follows what a thread does to memory, and sketches it. Each storage has a wire for its present contents, so views and
// writes in place need nothing from the ops but their strides.

#include <map>
#include <unordered_map>

#include "nn/onnx/save/forms.h"
#include "sheaf/nn/module.h"

namespace sheaf::detail {

class Tracer final : public Tap, public Observer {
 public:
  Tracer(Sketch& sketch, const nn::Module& module);

  /// `tensor` is contiguous, on a storage of its own.
  void add_input(const std::string& key, const Tensor& tensor);
  /// The present contents of any tensor.
  Wire read(const Tensor& tensor);

  Tensor on_op(const OpCall& call, const std::function<Tensor()>& run) override;
  /// A job that is part of no basic op has no ONNX form. That is no matter if its result is constant, or unused.
  void on_job(const Job& job) override;
  void on_new(Storage& storage) override;

 private:
  /// A storage that was made in the call.
  struct Memory {
    std::weak_ptr<void> lifetime;
    /// With no wire, it holds constants that only the memory itself can tell, or else nothing yet.
    Whole contents = {};
    bool is_written = false;
  };

  struct Weight {
    std::string name;
    Tensor tensor;
    Wire wire = {};
  };

  /// Null for one from before the call.
  Memory* memory_of(const Storage& storage);
  Memory& writable(const Storage& storage);
  Wire read_constant(const Tensor& tensor);
  /// All that the storage of `part` holds.
  Whole contents_around(const TensorImpl& part);

  Sketch& sketch_;
  std::unordered_map<const Storage*, Memory> memories_;
  /// By where they start.
  std::map<const void*, Weight> weights_;
  /// The jobs that run now are a basic op's, or the tracer's own.
  bool is_busy_ = false;
};

}  // namespace sheaf::detail
