#include "core/program/passes/chain_builder.h"

#include <algorithm>
#include <functional>
#include <set>

#include "core/kernels/elementwise-inl.h"

namespace sheaf::detail {
namespace {

/// A Map or a Fused, in the terms that they share.
struct Step {
  Chain::Link link;
  DType compute;
  const Loop* loop;
};

std::optional<Step> step_of(const Task& task) {
  const auto make = [](bool is_fused, auto op, int outputs, DType compute, const Loop& loop) {
    return Step{{is_fused, std::uint8_t(op), std::uint8_t(outputs), std::uint8_t(loop.count), {}}, compute, &loop};
  };
  if (const auto* fused = task.as<Fused>()) return make(true, fused->op, fused->outputs, fused->compute, fused->loop);
  const Map* map = task.as<Map>();
  if (map == nullptr) return std::nullopt;
  // Logic gives the same answers in any type.
  const bool is_logic = traits_of(map->op).domain == Domain::test &&
                        std::all_of(map->loop.operands, map->loop.operands + map->loop.count,
                                    [](const LoopOperand& x) { return x.dtype == DType::boolean; });
  // A copy converts once, whichever type it computes in.
  const DType compute = map->op == MapOp::copy ? compute_type(map->loop.operands[0].dtype) : map->compute;
  return make(false, map->op, 1, is_logic ? DType::f32 : compute, map->loop);
}

/// The fewest axes that tell apart all that each loop does, if there are such.
std::optional<Shape> common_shape(const std::vector<Step>& steps) {
  std::set<std::int64_t, std::greater<>> cuts = {1};
  for (const Step& step : steps) {
    std::int64_t inner = 1;
    for (int axis = step.loop->rank - 1; axis >= 0; --axis) cuts.insert(inner *= step.loop->shape[axis]);
    if (inner != steps[0].loop->numel) return std::nullopt;
  }
  if (cuts.size() == 1) return Shape{1};
  if (cuts.size() > Chain::most_axes + 1) return std::nullopt;
  Shape shape;
  for (auto outer = cuts.begin(), inner = std::next(outer); inner != cuts.end(); outer = inner++) {
    if (*outer % *inner != 0) return std::nullopt;
    shape.push_back(*outer / *inner);
  }
  return shape;
}

/// An operand of `loop`, with strides for the finer `shape`.
LoopOperand refined(const Loop& loop, int i, const Shape& shape) {
  const LoopOperand& given = loop.operands[i];
  LoopOperand x = {given, given.dtype, {}, 0, 0};
  if (x.data == nullptr) return x.real = given.real, x;
  std::int64_t within = 1;
  for (int axis = shape.size() - 1, own = loop.rank - 1; axis >= 0; --axis) {
    x.strides[axis] = given.strides[own] * within;
    if ((within *= shape[axis]) == loop.shape[own]) within = 1, --own;
  }
  return x;
}

class ChainBuilder {
 public:
  ChainBuilder(const Shape& shape, DType compute) : shape_(shape), compute_(compute) {}

  /// False if the step meets an earlier one's memory other than element for element.
  bool add(Step step) {
    Chain::Link& link = links_.emplace_back(step.link);
    // A step reads before it writes.
    for (int i = link.count - 1; i >= 0; --i) {
      const bool writes = i < link.outputs;
      Slot* slot = slot_for(refined(*step.loop, i, shape_), writes);
      if (slot == nullptr) return false;
      if (!writes && slot->value < 0) slot->loaded = values_;
      if (writes || slot->value < 0) slot->value = values_++;
      link.registers[i] = static_cast<std::uint8_t>(slot->value);
    }
    return true;
  }

  /// False unless the sum is of a contiguous result, and writes where the chain does nothing.
  bool add(const Reduce& sum, const Extent& out) {
    const auto is_summed = [&](const Slot& slot) {
      const Extent& x = slot.extent;
      return slot.is_written && slot.operand.data == sum.in.data && slot.operand.dtype == compute_ &&
             sum.in_dtype == compute_ && sum.outer * sum.length == shape_.numel() &&
             x.end - x.begin == static_cast<Place>(shape_.numel()) * element_size(compute_) &&
             std::is_sorted(slot.operand.strides, slot.operand.strides + shape_.size(), std::greater());
    };
    sum_ = sum;
    return std::ranges::any_of(slots_, is_summed) &&
           std::ranges::none_of(slots_, [&](const Slot& slot) { return slot.extent.overlaps(out); });
  }

  /// Nothing if it has too many operands or values.
  std::optional<Chain> finish(Device device, const std::function<bool(Place)>& is_used_elsewhere) {
    Chain chain = {0, compute_, Loop(device, shape_), static_cast<int>(links_.size()), {}, sum_};
    std::vector<int> registers(values_, -1);
    for (const bool outputs : {true, false}) {
      for (const Slot& slot : slots_) {
        const auto is_stored = [&] {
          return slot.operand.data == sum_.in.data || is_used_elsewhere(slot.extent.begin);
        };
        if (outputs ? !slot.is_written || !is_stored() : slot.loaded < 0) continue;
        if (chain.loop.count == Loop::max_operands) return std::nullopt;
        registers[outputs ? slot.value : slot.loaded] = chain.loop.count;
        chain.loop.operands[chain.loop.count++] = slot.operand;
      }
      if (outputs) chain.outputs = chain.loop.count;
    }
    chain.loop.simplify();
    std::ranges::copy(links_, chain.links);
    return assign_registers(chain, registers) ? std::optional(chain) : std::nullopt;
  }

 private:
  /// Memory that the steps all walk alike, or a number. Each value that it holds on the way has a number.
  struct Slot {
    LoopOperand operand;
    Extent extent;
    bool is_written = false;
    /// The value that is there now, and the one that was there at the start if a step reads that.
    int value = -1, loaded = -1;
  };

  Slot* slot_for(const LoopOperand& x, bool writes) {
    Extent extent = {0, 0, Use::read};
    if (x.data != nullptr)
      extent = Extent::of({Use::read, x, x.dtype, shape_, std::span(x.strides, x.strides + shape_.size())});
    Slot* found = nullptr;
    for (Slot& slot : slots_) {
      const LoopOperand& y = slot.operand;
      if (x.data == y.data && x.dtype == y.dtype && bits_as<std::int64_t>(x.real) == bits_as<std::int64_t>(y.real) &&
          std::ranges::equal(x.strides, y.strides)) {
        found = &slot;
      } else if ((writes || slot.is_written) && extent.overlaps(slot.extent)) {
        return nullptr;
      }
    }
    if (found == nullptr) found = &slots_.emplace_back(Slot{x, extent});
    found->is_written |= writes;
    return found;
  }

  /// Gives each value that is no operand a spare register, from its link to its last reader.
  bool assign_registers(Chain& chain, std::vector<int>& registers) const {
    std::vector<int> last_use(values_), busy_until(Chain::most_registers - chain.loop.count, -1);
    for (int at = 0; at < chain.length; ++at) {
      for (const int value : std::span(chain.links[at].registers, chain.links[at].count)) last_use[value] = at;
    }
    for (int at = 0; at < chain.length; ++at) {
      for (std::uint8_t& value : std::span(chain.links[at].registers, chain.links[at].count)) {
        if (registers[value] < 0) {
          const auto spare = std::ranges::find_if(busy_until, [&](int until) { return until < at; });
          if (spare == busy_until.end()) return false;
          *spare = last_use[value];
          registers[value] = chain.loop.count + static_cast<int>(spare - busy_until.begin());
        }
        value = static_cast<std::uint8_t>(registers[value]);
      }
    }
    return true;
  }

  Shape shape_;
  DType compute_;
  std::vector<Slot> slots_;
  std::vector<Chain::Link> links_;
  int values_ = 0;
  Reduce sum_ = {};
};

}  // namespace

bool is_link(const Task& task) {
  if (const auto* sum = task.as<Reduce>()) {
    // The CPU would gain nothing.
    return sum->device.is_cuda() && sum->op <= ReduceOp::sum_squares && sum->inner == 1 &&
           sum->length <= Chain::longest_sum;
  }
  const std::optional<Step> step = step_of(task);
  if (!step || !is_floating_point(step->compute) || step->link.count > Chain::Link::most_operands) return false;
  // A register does not round, so each result must be of the compute type, or a test's 0 or 1.
  const Map* map = task.as<Map>();
  const DType result = map != nullptr && traits_of(map->op).domain == Domain::test ? DType::boolean : step->compute;
  for (int i = 0; i < step->loop->count; ++i) {
    const LoopOperand& x = step->loop->operands[i];
    if (i < step->link.outputs && (x.dtype != result || x.data == nullptr)) return false;
    if (*std::min_element(x.strides, x.strides + step->loop->rank) < 0) return false;
  }
  return true;
}

BuiltChain build_chain(const Program& program, const std::vector<std::vector<int>>& users,
                       std::span<const int> members) {
  constexpr const char *other_shape = "it has another shape", *is_full = "the chain is full",
                       *follows_sum = "the chain has ended with a sum";
  std::vector<Step> steps;
  const Task* sum = nullptr;
  for (const int member : members) {
    const std::optional<Step> step = step_of(program.tasks[member]);
    if (step) steps.push_back(*step);
    if (!step && std::exchange(sum, &program.tasks[member]) != nullptr) return {{}, follows_sum};
    if (step && step->compute != steps[0].compute) return {{}, "it has another type"};
  }
  if (steps.size() > Chain::most_links) return {{}, is_full};
  const std::optional<Shape> shape = common_shape(steps);
  if (!shape) return {{}, other_shape};
  if (program.device.is_cuda() && shape->numel() > Chain::largest_on_gpu) return {{}, "it is too large to gain"};

  ChainBuilder builder(*shape, steps[0].compute);
  for (const Step& step : steps) {
    if (!builder.add(step)) return {{}, "it reads or writes other elements' results"};
  }
  if (sum != nullptr) {
    // The sum runs last, so it must not have come before a change to its input.
    const auto spoils = [&](int member) {
      const auto changes_input = [&](const Extent& x) { return x.changes() && x.overlaps(sum->extents()[1]); };
      return &program.tasks[member] > sum && std::ranges::any_of(program.tasks[member].extents(), changes_input);
    };
    if (std::ranges::any_of(members, spoils) || !builder.add(*sum->as<Reduce>(), sum->extents()[0]))
      return {{}, follows_sum};
  }
  const auto is_used_elsewhere = [&](Place place) {
    const int buffer = program.temporary_at(place);
    return buffer < 0 || !std::ranges::includes(members, users[buffer]);
  };
  return {builder.finish(program.device, is_used_elsewhere), is_full};
}

}  // namespace sheaf::detail
