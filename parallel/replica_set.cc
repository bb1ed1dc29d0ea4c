#include "parallel/replica_set.h"

#include <algorithm>
#include <unordered_set>

#include "core/autograd/node.h"
#include "core/base/fail.h"
#include "core/tensor/replica.h"
#include "core/value/access.h"
#include "nn/modules/walk.h"
#include "parallel/replica_graph.h"
#include "parallel/rules.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/runtime.h"

namespace sheaf::detail {
namespace {

const std::vector<Device>& checked(const std::vector<Device>& devices) {
  if (devices.empty()) fail("DataParallel: needs at least one device");
  for (auto device = devices.begin(); device != devices.end(); ++device) {
    if (std::find(devices.begin(), device, *device) != device) fail("DataParallel: {} is listed twice", *device);
    if (device->is_cuda() != devices[0].is_cuda())
      fail("DataParallel: the devices must be all GPUs or all CPUs, got {} and {}", devices[0], *device);
    empty({}, {.device = *device});  // Throws for a GPU that is not there.
  }
  return devices;
}

void check_caller(const Workers& workers) {
  if (workers.are_lost())
    fail("DataParallel: its threads stayed in the parent when this process was forked; make it after the fork");
  if (thread_context.replica != nullptr)
    fail("DataParallel: cannot run inside the replica of another, on {}", thread_context.replica->device);
}

[[noreturn]] void rethrow_from(Device device, const std::exception_ptr& error) {
  const auto describe = [&](const std::exception& cause) {
    return fmt::format("{} (in the replica on {})", cause.what(), device);
  };
  try {
    std::rethrow_exception(error);
  } catch (const OutOfMemoryError& cause) {
    throw OutOfMemoryError(describe(cause));
  } catch (const std::exception& cause) {
    std::throw_with_nested(Error(describe(cause)));
  }
}

}  // namespace

void ReplicaSet::refuse_capture() {
  if (Trace::current() == nullptr) return;
  fail(
      "DataParallel: cannot be captured, since a graph is one thread's work on one GPU; set its `capture` option, or "
      "use DistributedDataParallel");
}

struct ReplicaSet::Call {
  std::shared_ptr<Mirror> mirror;
  std::vector<ReplicaGraph> graphs;
  Exchange exchange;
};

ReplicaSet::ReplicaSet(const std::vector<Device>& device_list, parallel::DataParallelOptions chosen,
                       MirrorOptions mirror_options, std::shared_ptr<std::recursive_mutex> mutex)
    : devices(checked(device_list)),
      options(std::move(chosen)),
      mirror_options_(mirror_options),
      mutex_(std::move(mutex)),
      communicator_(devices[0].is_cuda() && devices.size() > 1 ? make_nccl_communicator(devices)
                                                               : make_host_communicator()),
      workers_(devices.size()) {
  check_rules(Direction::scatter, options.scatter_rules);
  check_rules(Direction::gather, options.gather_rules);
  for (std::size_t i = 0; options.capture && i < devices.size(); ++i)
    replayed_.emplace_back(devices[i], *options.capture);
}

// NCCL has threads too, and a forked child cannot use CUDA.
ReplicaSet::~ReplicaSet() {
  if (workers_.are_lost()) std::ignore = communicator_.release();
}

void ReplicaSet::mirror_module(const nn::Module* module) {
  PoolVector<Tensor> tensors;
  if (module != nullptr) {
    walk_tensors(*module, [&](const std::string& name, const Tensor& tensor, bool /*is_parameter*/) {
      if (tensor.device() != devices[0]) {
        fail(R"(DataParallel: "{}" is on {}, but the module must be on the first device; call to("{}") on it)", name,
             tensor.device(), devices[0]);
      }
      tensors.push_back(tensor);
    });
  }
  const auto is_listed = [](const Tensor& tensor, const TensorImpl* listed) { return &impl(tensor) == listed; };
  if (mirror_ && mirror_->is_current() &&
      std::equal(tensors.begin(), tensors.end(), listed_.begin(), listed_.end(), is_listed))
    return;

  for (ReplayedCall& call : replayed_) call.forget();
  mirror_.reset();
  listed_.clear();
  running_moments_.clear();
  if (module != nullptr) {
    for (const nn::RunningNorm* norm : RunningNormAccess::all_under(*module))
      running_moments_.push_back(RunningNormAccess::whole(*norm));
  }
  std::vector<Tensor> sources;
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& tensor : tensors) {
    if (seen.insert(listed_.emplace_back(&impl(tensor))).second) sources.push_back(tensor);
  }
  mirror_ = std::make_shared<Mirror>(std::move(sources), devices, mirror_options_);
}

void ReplicaSet::on_workers(Mirror& mirror, std::size_t count, const std::function<void(std::size_t)>& task) {
  ThreadContext shared = thread_context;
  shared.threads = std::max(get_num_threads() / static_cast<int>(count), 1);
  const auto work = [&](std::size_t i) {
    const Override context(thread_context, shared);
    thread_context.replica = &mirror.replica(i);
    task(i);
  };
  const auto& errors = workers_.run(count, std::cref(work));
  for (std::size_t i = 0; i < count; ++i) {
    if (errors[i]) rethrow_from(devices[i], errors[i]);
  }
}

std::vector<Value> ReplicaSet::run(const nn::Module* module, std::vector<Value> shards,
                                   const std::function<Value(Value, std::size_t)>& body, Exchange exchange) {
  check_caller(workers_);
  const std::lock_guard lock(*mutex_);
  mirror_module(module);
  mirror_->refresh(*communicator_);

  Call call = {mirror_, std::vector<ReplicaGraph>(shards.size()), std::move(exchange)};
  std::vector<std::vector<Tensor>> originals(shards.size()), outputs(shards.size());
  const auto task = [&](std::size_t i) {
    ReplicaGraph& graph = call.graphs[i];
    if (is_grad_enabled()) shards[i] = graph.enter(shards[i], originals[i]);
    const Value result = body(std::exchange(shards[i], {}), i);
    shards[i] = graph.leave(result, originals[i], outputs[i]);
  };
  on_workers(*mirror_, shards.size(), std::cref(task));
  for (std::size_t i = 0; shards.size() > 1 && i < running_moments_.size(); ++i) mirror_->pool(running_moments_[i]);
  if (std::all_of(outputs.begin(), outputs.end(), [](const auto& own) { return own.empty(); })) return shards;

  for (std::size_t i = 0; i < shards.size(); ++i) call.graphs[i].drop_unused(originals[i]);
  // The replicas' own nodes free themselves, and refuse a second pass. This one stays, for a loss on another result.
  Recording recording("DataParallel", mirror_->sources().size(),
                      Reusable{[self = shared_from_this(), call = std::move(call)](Backward& pass) mutable {
                        self->backward(call, pass);
                      }});
  for (const Tensor& source : mirror_->sources()) recording.input(source);
  for (const auto& own : originals) {
    for (const Tensor& input : own) recording.input(input);
  }
  for (const auto& own : outputs) {
    for (const Tensor& output : own) recording.output(output);
  }
  return shards;
}

Value ReplicaSet::call_on(std::size_t index, const Value& input, const ReplayedCall::Body& body) {
  return replayed_.empty() ? body(input) : replayed_[index](input, body);
}

std::int64_t ReplicaSet::replays() const {
  const std::lock_guard lock(*mutex_);
  std::int64_t count = 0;
  for (const ReplayedCall& call : replayed_) count += call.replays();
  return count;
}

void ReplicaSet::backward(Call& call, Backward& pass) {
  if (!call.exchange) refuse_capture();
  check_caller(workers_);
  const std::lock_guard lock(*mutex_);
  Mirror& mirror = *call.mirror;
  mirror.clear_gradients();

  const auto task = [&](std::size_t i) {
    std::size_t output = 0;
    for (std::size_t earlier = 0; earlier < i; ++earlier) output += call.graphs[earlier].outputs.size();
    for (const Tensor& input : call.graphs[i].inputs) input.set_grad({});
    std::vector<Tensor> roots, grads;
    for (const Tensor& root : call.graphs[i].outputs) {
      const Tensor& grad = pass.grads()[output++];
      if (!grad.defined() || !root.requires_grad()) continue;
      roots.push_back(root);
      grads.push_back(grad);
    }
    if (!roots.empty()) sheaf::backward(roots, grads, {.retain_graph = pass.retains_graph()});
  };
  const auto run_passes = [&] { on_workers(mirror, call.graphs.size(), std::cref(task)); };
  if (!call.exchange) run_passes();
  const PoolVector<Tensor> sums = call.exchange ? call.exchange(mirror, std::cref(run_passes))
                                                : mirror.reduce_gradients(*communicator_, call.graphs.size());

  int input = 0;
  for (const Tensor& sum : sums) {
    // A copy, since the engine may keep what it is given past the next use of the bucket.
    if (sum.defined()) pass.produce(input, [&](const Tensor& out, bool add) { add ? out.add_(sum) : out.copy_(sum); });
    ++input;
  }
  for (const ReplicaGraph& graph : call.graphs) {
    for (const Tensor& leaf : graph.inputs) pass.give(input++, leaf.grad());
  }
  // A recording serves only while the same gradients are present, and this makes every step start alike.
  mirror.clear_gradients();
}

}  // namespace sheaf::detail
