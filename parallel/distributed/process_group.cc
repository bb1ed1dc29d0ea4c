#include "sheaf/parallel/process_group.h"

#include <algorithm>
#include <cmath>

#include "core/base/context.h"
#include "core/tensordict/tree.h"
#include "parallel/distributed/parcel.h"
#include "parallel/distributed/world.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::parallel {

using namespace detail;
using parallel::ReduceOp;

namespace {

bool is_on_gpu(const Item& item) { return item.value.as<Tensor>().device().is_cuda(); }

/// Every rank's parcel, after a roll call in which those that send pack theirs. NCCL is up if any needs it.
std::vector<Parcel> exchange(World& world, const std::string& op, bool sends, const Value& value) {
  Parcel own;
  const std::vector<std::string> texts = world.roll_call(op, [&]() -> std::string {
    if (!sends) return "";
    for_each_tensor(value, [&](const Tensor& x) { world.check_device(op.c_str(), x); });
    own = Parcel::pack(value);
    return (std::any_of(own.tensors.begin(), own.tensors.end(), is_on_gpu) ? "g" : "h") + own.text();
  });
  if (std::any_of(texts.begin(), texts.end(), [](const std::string& text) { return text.starts_with('g'); }))
    world.connect_gpus();
  std::vector<Parcel> parcels(texts.size());
  for (std::size_t rank = 0; rank < texts.size(); ++rank) {
    if (!texts[rank].empty())
      parcels[rank] = std::cmp_equal(rank, world.rank()) ? own : Parcel::outline(texts[rank].substr(1), world.device());
  }
  return parcels;
}

void start_broadcast(World& world, Parcel& parcel, int root) {
  if (root != world.rank())
    parcel.tensors = ValueAccess::transform(parcel.tensors, [](const Item& item) { return empty_like(item.value); });
  for (const Item& item : parcel.tensors) world.start_broadcast(item.value, root);
}

/// Walks all ranks' values together: checks that they agree, and combines what is not a tensor.
class Reducer {
 public:
  explicit Reducer(ReduceOp op) : op_(op) {}

  /// The result has the tensors of `nodes[own]`.
  Value run(const std::vector<const Value*>& nodes, std::size_t own, const Trail& trail) const {
    const Value& first = *nodes[0];
    for (std::size_t rank = 1; rank < nodes.size(); ++rank) {
      if (outline(*nodes[rank]) == outline(first)) continue;
      fail("all_reduce: {} is {} on rank 0 but {} on rank {}", name_of(trail), outline(first), outline(*nodes[rank]),
           rank);
    }
    if (is_number(first)) return combine(nodes);
    const auto child = [&](std::string_view name, const auto& find) {
      std::vector<const Value*> children;
      for (const Value* node : nodes) {
        if (children.emplace_back(find(*node)) == nullptr)
          fail("all_reduce: {} is missing on rank {}", name_of(trail / name), children.size() - 1);
      }
      return run(children, own, trail / name);
    };
    if (const Dict* items = items_of(first)) {
      Dict result = ValueAccess::transform(*items, [&](const Item& item) {
        return child(item.key, [&](const Value& node) { return items_of(node)->find(item.key); });
      });
      return first.is<Dict>() ? Value(std::move(result))
                              : ValueAccess::make(std::move(result), first.get_if<TensorDict>()->batch_size());
    }
    if (sequence_of(first) == nullptr) return *nodes[own];
    std::vector<Value> elements;
    for (std::size_t i = 0; i < first.size(); ++i)
      elements.push_back(child(std::to_string(i), [&](const Value& node) { return &(*sequence_of(node))[i]; }));
    return sequence_like(first, std::move(elements));
  }

 private:
  static std::string name_of(const Trail& trail) {
    return trail.parent == nullptr ? "the value" : '"' + trail.path() + '"';
  }

  /// All of a node that must be the same on every rank.
  static std::string outline(const Value& value) {
    if (is_number(value)) return "a number";
    if (const auto* x = value.get_if<Tensor>())
      return fmt::format("{} {} on a {}", x->dtype(), x->shape(), x->device().is_cuda() ? "GPU" : "CPU");
    if (const auto* td = value.get_if<TensorDict>())
      return fmt::format("a TensorDict of {} entries and batch size {}", value.size(), td->batch_size());
    return ValueAccess::depth(value) > 0 ? fmt::format("{} of {}", value.type_name(), value.size()) : to_string(value);
  }

  Value combine(const std::vector<const Value*>& nodes) const {
    // These tensors only do the arithmetic, and are no part of a captured step.
    const Override unseen(thread_context.observer, nullptr);
    const bool is_real = op_ == ReduceOp::mean ||
                         std::any_of(nodes.begin(), nodes.end(), [](const Value* node) { return node->is<double>(); });
    std::vector<Tensor> numbers;
    numbers.reserve(nodes.size());
    for (const Value* node : nodes)
      numbers.push_back(full({}, Operand(*node).number(), {is_real ? DType::f64 : DType::i64}));
    const Tensor all = stack(numbers);
    const Tensor result = op_ == ReduceOp::max
                              ? max(all)
                              : (op_ == ReduceOp::min ? min(all) : (op_ == ReduceOp::mean ? mean(all) : sum(all)));
    if (is_real) return result.item<double>();
    const bool is_bool = op_ != ReduceOp::sum &&
                         std::all_of(nodes.begin(), nodes.end(), [](const Value* node) { return node->is<bool>(); });
    return is_bool ? Value(result.item<bool>()) : Value(result.item<std::int64_t>());
  }

  ReduceOp op_;
};

/// Reduces one tensor. The types are those of the local `sum`, `amax` and `amin`, and the mean of integers is f32.
class TensorReduction {
 public:
  TensorReduction(World& world, const Tensor& x, ReduceOp op) : dtype_(x.dtype()), is_mean_(op == ReduceOp::mean) {
    const bool is_real = is_floating_point(dtype_), is_extreme = op == ReduceOp::max || op == ReduceOp::min;
    // Summing in f32 keeps a mean of halves from overflowing.
    buffer_ = to(x, is_real ? promote_types(dtype_, DType::f32) : DType::i64);
    if (!is_real && !is_extreme) dtype_ = is_mean_ ? DType::f32 : DType::i64;
    // Neither MPI nor NCCL says what its extremes do with NaN.
    if (is_real && is_extreme) world.start_all_reduce(nans_ = to(isnan(x), DType::f32), ReduceOp::max);
    world.start_all_reduce(buffer_, is_mean_ ? ReduceOp::sum : op);
  }

  Tensor result(int ranks) const {
    const Tensor combined = nans_.defined() ? where(nans_ > 0, NAN, buffer_) : buffer_;
    return to(is_mean_ ? combined / ranks : combined, dtype_);
  }

 private:
  DType dtype_;
  bool is_mean_;
  Tensor buffer_, nans_;
};

}  // namespace

ProcessGroup::ProcessGroup(const ProcessGroupOptions& options) : world_(std::make_shared<World>(nullptr, options)) {}

int ProcessGroup::rank() const { return world_->rank(); }
int ProcessGroup::size() const { return world_->size(); }
int ProcessGroup::local_rank() const { return world_->local_rank(); }
Device ProcessGroup::device() const { return world_->device(); }

void ProcessGroup::barrier() const {
  const auto lock = world_->enter("barrier");
  world_->roll_call("barrier", [] { return ""; });
}

Value ProcessGroup::broadcast(const Value& value, int root) const {
  const auto lock = world_->enter("broadcast");
  std::vector<Parcel> parcels = exchange(*world_, fmt::format("broadcast from {}", root), root == rank(), value);
  if (root < 0 || root >= size()) fail("broadcast: the root is {} but there are {} ranks", root, size());
  Parcel& parcel = parcels[static_cast<std::size_t>(root)];
  start_broadcast(*world_, parcel, root);
  world_->finish("broadcast");
  return parcel.unpack();
}

Value ProcessGroup::gather(const Value& value, const GatherOptions& options) const {
  const auto lock = world_->enter("gather");
  std::vector<Parcel> parcels = exchange(*world_, "gather", true, value);
  for (int root = 0; root < size(); ++root) start_broadcast(*world_, parcels[static_cast<std::size_t>(root)], root);
  world_->finish("gather");
  std::vector<Value> parts;
  parts.reserve(parcels.size());
  for (const Parcel& parcel : parcels) parts.push_back(parcel.unpack());
  return parallel::gather(parts, device(), options);
}

Value ProcessGroup::all_reduce(const Value& value, ReduceOp op) const {
  constexpr const char* names[] = {"all_reduce (sum)", "all_reduce (mean)", "all_reduce (max)", "all_reduce (min)"};
  const auto lock = world_->enter("all_reduce");
  const NoGrad no_grad;
  std::vector<Value> values;
  for (const Parcel& parcel : exchange(*world_, names[static_cast<int>(op)], true, value))
    values.push_back(parcel.unpack());
  std::vector<const Value*> nodes;
  nodes.reserve(values.size());
  for (const Value& each : values) nodes.push_back(&each);
  // It has rank 0's order of keys, so all ranks meet their tensors in one order.
  const Value combined = Reducer(op).run(nodes, static_cast<std::size_t>(rank()), {});

  std::vector<TensorReduction> reductions;
  for_each_tensor(combined, [&](const Tensor& x) { reductions.emplace_back(*world_, x, op); });
  world_->finish("all_reduce");
  auto next = reductions.begin();
  return map_tensors(combined, [&](const Tensor& /*own*/) { return next++->result(size()); });
}

}  // namespace sheaf::parallel
