#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "sheaf/capture.h"
#include "sheaf/parallel/replicated.h"
#include "sheaf/parallel/scatter_gather.h"

namespace sheaf::parallel {

struct DataParallelOptions {
  /// The axis that holds the rows.
  int dim = 0;
  /// Where the results go. By default, the first device.
  std::optional<Device> output_device = {};
  /// Paths start with an argument's position, as in "1/h"; for a keyed module they are keys.
  std::vector<PathRule> scatter_rules = {};
  std::vector<PathRule> gather_rules = {};
  /// Sends a keyed module only its in keys, not every entry.
  bool filter_inputs = false;
  /// Has each replica record its forward and its backward pass, and replay them, by the rules of a CapturedStep.
  std::optional<CaptureOptions> capture = {};
};

}  // namespace sheaf::parallel

namespace sheaf::detail {

/// The workers, and their copies of the parameters.
class ReplicaSet;

/// DataParallel's engine.
class Replicas {
 public:
  Replicas(const std::vector<Device>& devices, const parallel::DataParallelOptions& options);

  const std::vector<Device>& devices() const;
  std::int64_t replays() const;
  /// The same devices and options, with workers of its own.
  Replicas independent() const;

  /// `module` is null for a plain function.
  Value call(const nn::Module* module, const std::function<Value(Arguments)>& body, Arguments arguments) const;
  void forward(const nn::KeyedModule& module, TensorDict& td) const;

 private:
  std::shared_ptr<ReplicaSet> set_;
};

}  // namespace sheaf::detail

namespace sheaf::parallel {

/// Runs a module on several devices at once: it scatters the arguments, calls the module on each device's own thread,
/// and gathers the results. The backward pass runs there too, and sums the gradients into the module's parameters.
///
/// The module lives on the first device. All threads call that one object, so it must not change itself; each sees its
/// own device's copy of the parameters and buffers. Changes to a buffer last only from the first device.
///
/// Over a KeyedModule it is keyed too, and gathers only what the module wrote.
template <class M>
class DataParallel : public detail::ReplicatedBase<M, detail::Replicas> {
 public:
  /// Borrows the module, which must outlive this. The devices are all GPUs or all `cpu:N`.
  DataParallel(M& module, const std::vector<Device>& devices, const DataParallelOptions& options = {})
      : detail::ReplicatedBase<M, detail::Replicas>(module, {devices, options}) {}
  /// Owns the module.
  DataParallel(std::remove_const_t<M>&& module, const std::vector<Device>& devices,
               const DataParallelOptions& options = {})
      : detail::ReplicatedBase<M, detail::Replicas>(std::make_shared<M>(std::move(module)), {devices, options}) {}

  const std::vector<Device>& devices() const { return this->engine().devices(); }
  /// With the `capture` option, how many passes have made or replayed a recording: forward and backward, on all
  /// devices.
  std::int64_t replays() const { return this->engine().replays(); }
};

template <class M>
DataParallel(M&&, const std::vector<Device>&, const DataParallelOptions& = {})
    -> DataParallel<std::remove_reference_t<M>>;

}  // namespace sheaf::parallel
