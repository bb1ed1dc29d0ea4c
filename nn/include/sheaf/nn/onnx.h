#pragma once

#include <memory>
#include <vector>

#include "sheaf/files.h"
#include "sheaf/nn/keyed.h"

namespace sheaf::detail {
class LoadedGraph;
}  // namespace sheaf::detail

namespace sheaf::nn {

/// An ONNX graph, run with sheaf's ops. Its keys are the file's names, and its weights are parameters. It takes a batch
/// of any size, even if the file fixes one.
class OnnxModule : public KeyedModule {
 public:
  Keys in_keys() const override;
  Keys out_keys() const override;
  void forward(TensorDict& td) const override;
  void members(Members& member) override;
  std::string describe() const override;

 private:
  friend OnnxModule load_onnx(const FilePath& path);

  OnnxModule() = default;
  Value bind_and_run(std::span<detail::Argument> arguments) const override;

  std::shared_ptr<const detail::LoadedGraph> graph_;
  std::vector<Parameter> weights_;
};

/// Reads a model of opset 9 or later onto the CPU. If it has ops that sheaf lacks, one error names them all.
OnnxModule load_onnx(const FilePath& path);

/// Writes what `module` does to `example` as an ONNX model, whose inputs and outputs have the names of the keys. The
/// first axis of the example's batch size stays free, and all other sizes are fixed. What has no ONNX form, draws
/// random numbers, reads a value on the host or changes the module is refused. The file is replaced at once or not at
/// all.
void save_onnx(const KeyedModule& module, const TensorDict& example, const FilePath& path);

}  // namespace sheaf::nn
