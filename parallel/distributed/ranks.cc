// A call runs as DataParallel's does on one device, as a single node of the graph. That node's backward pass is where
// the ranks meet.

#include <algorithm>
#include <numeric>
#include <sstream>

#include "core/base/axes.h"
#include "core/program/trace.h"
#include "core/tensordict/tree.h"
#include "nn/modules/norms.h"
#include "nn/modules/walk.h"
#include "parallel/distributed/gradient_exchange.h"
#include "parallel/replica_set.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/parallel/distributed_data_parallel.h"

namespace sheaf::detail {
namespace {

constexpr const char* op = "DistributedDataParallel";

std::optional<std::int64_t> rows_in(const Value& value, int dim) {
  if (const auto* x = value.get_if<Tensor>())
    return x->dim() == 0 ? std::nullopt : std::optional(x->shape()[wrap_dim(op, dim, x->dim())]);
  if (const auto* td = value.get_if<TensorDict>(); td != nullptr && td->batch_dims() > 0) return td->numel();
  if (value.is<List>()) return value.size();
  std::optional<std::int64_t> rows;
  if (const Dict* items = items_of(value)) {
    for (const Item& item : *items) rows = rows ? rows : rows_in(item.value, dim);
  } else if (const auto* tuple = value.get_if<Tuple>()) {
    for (const Value& element : *tuple) rows = rows ? rows : rows_in(element, dim);
  }
  return rows;
}

/// A line for each parameter and buffer, with all that the ranks must agree on.
std::string describe_tensors(const nn::Module& module) {
  std::string lines;
  std::unordered_map<const TensorImpl*, std::string> first_names;
  walk_tensors(module, [&](const std::string& name, const Tensor& x, bool /*is_parameter*/) {
    const auto [first, is_new] = first_names.emplace(&impl(x), name);
    lines += is_new ? fmt::format("\"{}\", {}{} {} on a {}\n", name, x.requires_grad() ? "trained " : "", x.dtype(),
                                  x.shape(), x.device().is_cuda() ? "GPU" : "CPU")
                    : fmt::format("\"{}\", tied to \"{}\"\n", name, first->second);
  });
  return lines;
}

void require_same_lines(const std::vector<std::string>& texts) {
  for (std::size_t rank = 1; rank < texts.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    std::istringstream first(texts[0]), other(texts[rank]);
    std::string expected, found;
    while (expected == found) {
      if (!std::getline(first, expected)) expected = "nothing more";
      if (!std::getline(other, found)) found = "nothing more";
    }
    fail("{}: the ranks disagree on the module: rank 0 has {} where rank {} has {}", op, expected, rank, found);
  }
}

/// Gives every rank the values of rank 0's `tensors`.
void take_first_ranks(World& world, const std::vector<Tensor>& tensors) {
  const NoGrad no_grad;
  std::vector<Tensor> buffers;
  for (const Tensor& x : tensors) world.start_broadcast(buffers.emplace_back(clone(x)), 0);
  world.finish(op);
  for (std::size_t i = 0; world.rank() != 0 && i < tensors.size(); ++i) tensors[i].copy_(buffers[i]);
}

/// Gives every rank the statistics of rank 0, together with what each other rank has seen since they last were equal.
void pool_over_ranks(World& world, const nn::RunningNorm& norm) {
  const NoGrad no_grad;
  const RunningMoments own = RunningNormAccess::whole(norm);
  const Tensor rows = stack({own.as_row(), RunningNormAccess::unshared(norm).as_row()});
  const Tensor all = zeros(with_axis(rows.shape(), 0, world.size()), rows.options());
  all[world.rank()].copy_(rows);
  world.start_all_reduce(all, parallel::ReduceOp::sum);
  world.finish(op);
  const Tensor first = all[{0, Slice(0, 1)}], wholes = all[{Slice(1, none), 0}], news = all[{Slice(1, none), 1}];
  // A program that gives all ranks the same data has shared it already.
  select(news, 1, 0) *= any(wholes != first, 1);
  own.pool(cat({first, news}));
  RunningNormAccess::mark_shared(norm);
}

/// Pools the RunningNorms that have a buffer among `changed`, and returns the other buffers.
std::vector<Tensor> pool_running_norms(World& world, const nn::Module& module, std::vector<Tensor> changed) {
  for (const nn::RunningNorm* norm : RunningNormAccess::all_under(module)) {
    const auto is_own = [&](const Tensor& x) {
      return x.is_same(norm->mean) || x.is_same(norm->var) || x.is_same(norm->count);
    };
    if (std::erase_if(changed, is_own) > 0) pool_over_ranks(world, *norm);
  }
  return changed;
}

/// The counts of a module's RunningNorms.
std::vector<Tensor> counts_in(const nn::Module& module) {
  std::vector<Tensor> counts;
  for (const nn::RunningNorm* norm : RunningNormAccess::all_under(module)) counts.push_back(norm->count);
  return counts;
}

/// Changes whenever `x` does, or is moved.
using Version = std::pair<const void*, std::uint64_t>;

std::vector<Version> versions_of(const std::vector<Tensor>& tensors) {
  std::vector<Version> versions;
  versions.reserve(tensors.size());
  for (const Tensor& x : tensors) versions.emplace_back(impl(x).data, impl(x).storage->version());
  return versions;
}

}  // namespace

struct Ranks::State {
  parallel::ProcessGroup group;
  parallel::DistributedOptions options;
  std::shared_ptr<ReplicaSet> replica = {};
  /// Tells this module from others in the group, once the ranks have agreed on it.
  std::uint64_t number = 0;
  /// The buffers' versions when they last were the same on all ranks.
  std::vector<Version> versions = {};
  /// The run of a captured step in which they last were.
  std::uint64_t last_trace = 0;

  /// Checks that the ranks have the same module. Returns the buffers that any has changed.
  std::vector<Tensor> agree_on(const nn::Module& module, const std::string& when) {
    const std::vector<Tensor> buffers = module.buffers();
    World& world = WorldAccess::world_of(group);
    // A replay cannot tell which buffers have changed between steps, so it sends them all.
    const Trace* trace = Trace::current();
    if (trace != nullptr && std::exchange(last_trace, trace->serial()) != trace->serial()) versions.clear();
    std::optional<Device> device;
    // The whole description travels only when the short one differs.
    std::string lines;
    const auto notes = world.roll_call(when, [&] {
      walk_tensors(module, [&](const std::string& name, const Tensor& x, bool /*is_parameter*/) {
        world.check_device(op, x);
        if (device && x.device() != device)
          fail(R"({}: "{}" is on {} but the module starts on {})", op, name, x.device(), *device);
        device = x.device();
      });
      lines = describe_tensors(module);
      std::string note = fmt::format("{} {}:", std::hash<std::string>()(lines), options.bucket_bytes);
      const std::vector<Version> now = versions_of(buffers);
      for (std::size_t i = 0; i < now.size(); ++i)
        note += i < versions.size() && now[i] == versions[i] && !impl(buffers[i]).storage->is_exposed() ? '0' : '1';
      return note;
    });
    const std::size_t flags = notes[0].find(':') + 1;
    if (std::any_of(notes.begin(), notes.end(),
                    [&](const std::string& note) { return !note.starts_with(notes[0].substr(0, flags)); })) {
      require_same_lines(
          world.roll_call(when, [&] { return fmt::format("{}buckets of {} bytes\n", lines, options.bucket_bytes); }));
    }
    const Device where = device.value_or(Device());
    if (where.is_cuda()) world.connect_gpus();
    if (!replica || replica->devices[0] != where) {
      replica = std::make_shared<ReplicaSet>(std::vector{where}, parallel::DataParallelOptions(),
                                             MirrorOptions{world.rank(), options.bucket_bytes, false}, world.mutex());
    }
    if (number == 0) number = world.next_number();
    std::vector<Tensor> changed;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (std::any_of(notes.begin(), notes.end(), [&](const std::string& note) { return note[flags + i] == '1'; }))
        changed.push_back(buffers[i]);
    }
    return changed;
  }

  void share(const nn::Module& module, const std::vector<Tensor>& changed) {
    if (changed.empty()) return;
    World& world = WorldAccess::world_of(group);
    take_first_ranks(world, pool_running_norms(world, module, changed));
    versions = versions_of(module.buffers());
  }
};

Ranks::Ranks(const parallel::ProcessGroup& group, const parallel::DistributedOptions& options)
    : state_(std::make_shared<State>(State{group, options})) {}

Ranks Ranks::independent() const { return {state_->group, state_->options}; }

void Ranks::align(const nn::Module& module) const {
  World& world = WorldAccess::world_of(state_->group);
  if (world.size() == 1) return;
  const auto lock = world.enter(op);
  state_->agree_on(module, "DistributedDataParallel's constructor");
  take_first_ranks(world, module.parameters());
  take_first_ranks(world, module.buffers());
  for (const nn::RunningNorm* norm : RunningNormAccess::all_under(module)) RunningNormAccess::mark_shared(*norm);
  state_->versions = versions_of(module.buffers());
}

void Ranks::sync_buffers(const nn::Module& module) const {
  World& world = WorldAccess::world_of(state_->group);
  if (world.size() == 1) return;
  const auto lock = world.enter(op);
  state_->share(module, state_->agree_on(module, fmt::format("sync_buffers of module {}", state_->number)));
}

Value Ranks::run(const nn::Module& module, const Value& input, const std::function<Value(const Value&)>& body) const {
  World& world = WorldAccess::world_of(state_->group);
  if (world.size() == 1 || !is_grad_enabled()) return body(input);
  const auto lock = world.enter(op);
  const std::vector<Tensor> changed =
      state_->agree_on(module, fmt::format("DistributedDataParallel's forward pass of module {}", state_->number));
  const std::uint64_t call = world.next_number();
  if (state_->options.broadcast_buffers) state_->share(module, changed);

  // The weight is known only after the roll call, and the backward pass needs it later still.
  const auto weight = std::make_shared<double>();
  const auto exchange = [group = state_->group, call, weight](Mirror& mirror, const std::function<void()>& backward) {
    return exchange_gradients(WorldAccess::world_of(group), mirror, call, *weight, backward);
  };
  Value result;
  const std::vector<Tensor> counts = counts_in(module);
  const std::vector<Version> counted = versions_of(counts);
  const auto reports = world.roll_call(fmt::format("DistributedDataParallel's call {}", call), [&] {
    const std::int64_t rows = rows_in(input, state_->options.dim).value_or(1);
    result = state_->replica->run(
        &module, {input}, [&](const Value& own, std::size_t /*index*/) { return body(own); }, exchange)[0];
    bool has_graph = false;
    for_each_tensor(result, [&](const Tensor& x) { has_graph = has_graph || x.requires_grad(); });
    return fmt::format("{:d}{:d}{}", has_graph, versions_of(counts) != counted, rows);
  });

  const auto rows_of = [](const std::string& report) { return static_cast<double>(std::stoll(report.substr(2))); };
  for (std::size_t rank = 1; rank < reports.size(); ++rank) {
    if (reports[rank][0] != reports[0][0])
      fail("{}: the results need a gradient on only one of rank 0 and rank {}, so they cannot share a backward pass",
           op, rank);
  }
  const auto has_counted = [](const std::string& report) { return report[1] == '1'; };
  if (state_->options.broadcast_buffers && std::ranges::any_of(reports, has_counted))
    pool_running_norms(world, module, counts);
  const double total = std::transform_reduce(reports.begin(), reports.end(), 0.0, std::plus(), rows_of);
  *weight = total > 0 ? rows_of(reports[static_cast<std::size_t>(world.rank())]) / total : 0;
  return result;
}

Value Ranks::call(const nn::Module* module, const std::function<Value(Arguments)>& body, Arguments arguments) const {
  return run(*module, Tuple({arguments.begin(), arguments.end()}), [&](const Value& own) {
    return body({sequence_of(own)->begin(), own.size()});
  });
}

void Ranks::forward(const nn::KeyedModule& module, TensorDict& td) const {
  td = run(module, td, [&](const Value& own) { return module(own.as<TensorDict>()); }).as<TensorDict>();
}

}  // namespace sheaf::detail
