#pragma once

#include "sheaf/parallel/process_group.h"
#include "sheaf/parallel/replicated.h"

namespace sheaf::parallel {

struct DistributedOptions {
  /// The axis that holds the rows.
  int dim = 0;
  /// Gradients travel in buckets of about this size, each as soon as it is full.
  std::size_t bucket_bytes = std::size_t{25} << 20;
  /// Before a forward pass that is recorded, every rank takes rank 0's buffers if any has changed. RunningNorms
  /// pool their statistics instead.
  bool broadcast_buffers = true;
};

}  // namespace sheaf::parallel

namespace sheaf::detail {

/// DistributedDataParallel's engine.
class Ranks {
 public:
  Ranks(const parallel::ProcessGroup& group, const parallel::DistributedOptions& options);

  /// Checks that all ranks have the same module, and gives them rank 0's values.
  void align(const nn::Module& module) const;
  void sync_buffers(const nn::Module& module) const;

  Value call(const nn::Module* module, const std::function<Value(Arguments)>& body, Arguments arguments) const;
  void forward(const nn::KeyedModule& module, TensorDict& td) const;
  Ranks independent() const;

 private:
  struct State;
  Value run(const nn::Module& module, const Value& input, const std::function<Value(const Value&)>& body) const;

  std::shared_ptr<State> state_;
};

}  // namespace sheaf::detail

namespace sheaf::parallel {

/// Trains one module in several processes. Each rank calls it on its own rows and gets its own results. In the
/// backward pass the parameters' gradients become the mean over the ranks, weighted by their rows: if each rank's loss
/// is a mean over its rows, that is the gradient of the mean over them all.
///
/// A rank's rows are those of the first tensor, TensorDict or List in its arguments. Every rank makes each recorded
/// call, and its backward pass, in the same order. Under NoGrad a call is local. Over a KeyedModule it is keyed too.
template <std::derived_from<nn::Module> M>
class DistributedDataParallel : public detail::ReplicatedBase<M, detail::Ranks> {
 public:
  /// Borrows the module, which must outlive this, and gives it rank 0's parameters and buffers. All ranks call this.
  DistributedDataParallel(M& module, const ProcessGroup& group, const DistributedOptions& options = {})
      : detail::ReplicatedBase<M, detail::Ranks>(module, {group, options}) {
    this->engine().align(this->module());
  }
  /// Owns the module.
  DistributedDataParallel(std::remove_const_t<M>&& module, const ProcessGroup& group,
                          const DistributedOptions& options = {})
      : detail::ReplicatedBase<M, detail::Ranks>(std::make_shared<M>(std::move(module)), {group, options}) {
    this->engine().align(this->module());
  }

  /// Pools the RunningNorms and takes rank 0's other buffers now, as a recorded call would. All ranks call this.
  void sync_buffers() const { this->engine().sync_buffers(this->module()); }
};

template <class M>
DistributedDataParallel(M&&, const ProcessGroup&, const DistributedOptions& = {})
    -> DistributedDataParallel<std::remove_reference_t<M>>;

}  // namespace sheaf::parallel
