// Ops on every tensor of a TensorDict.

#include <algorithm>
#include <unordered_map>

#include "core/autograd/node.h"
#include "core/ops/checks.h"
#include "core/ops/map_batch.h"
#include "core/tensordict/batch.h"
#include "core/tensordict/overlap.h"
#include "sheaf/autograd.h"

namespace sheaf {

using namespace detail;

namespace {

/// Gets a tensor and, if there is a second TensorDict, its tensor of the same key.
using LeafOp = std::function<Tensor(const Tensor&, const Tensor&)>;

bool holds_tensors(const Value& entry) {
  const auto* child = entry.get_if<TensorDict>();
  if (child == nullptr) return entry.is<Tensor>();
  return std::any_of(entries_of(*child).begin(), entries_of(*child).end(),
                     [](const Item& item) { return holds_tensors(item.value); });
}

void require_partners(const char* op, const TensorDict& has, const char* has_name, const TensorDict& other,
                      const char* other_name, const Trail& trail) {
  for (const auto& [name, value] : entries_of(has)) {
    if (!holds_tensors(value)) continue;
    const Value* partner = entries_of(other).find(name);
    if (partner == nullptr) fail(R"({}: "{}" is in {} but not in {})", op, (trail / name).path(), has_name, other_name);
    if (std::string_view(partner->type_name()) != value.type_name()) {
      fail(R"({}: "{}" is {} in {} but {} in {})", op, (trail / name).path(), value.type_name(), has_name,
           partner->type_name(), other_name);
    }
  }
}

TensorDict map_leaves(const char* op, const TensorDict& td, const TensorDict* other, const LeafOp& leaf_op,
                      const Trail& trail = {}) {
  if (other != nullptr) {
    require_partners(op, td, "the first TensorDict", *other, "the second", trail);
    require_partners(op, *other, "the second TensorDict", td, "the first", trail);
  }
  Dict entries = ValueAccess::transform(entries_of(td), [&](const Item& item) -> Value {
    const Trail here = trail / item.key;
    const Value* partner = other != nullptr ? entries_of(*other).find(item.key) : nullptr;
    if (const auto* child = item.value.get_if<TensorDict>()) {
      return map_leaves(op, *child, partner != nullptr ? partner->get_if<TensorDict>() : nullptr, leaf_op, here);
    }
    if (!item.value.is<Tensor>()) return item.value;
    return at_key(here, [&] {
      Tensor result = leaf_op(*item.value.get_if<Tensor>(), partner != nullptr ? *partner->get_if<Tensor>() : Tensor());
      if (!starts_with(result.shape(), td.batch_size())) {
        fail("{}: the result has shape {}, which does not start with the batch size {}", op, result.shape(),
             td.batch_size());
      }
      return result;
    });
  });
  return ValueAccess::make(std::move(entries), td.batch_size());
}

/// The other side of an arithmetic op: a TensorDict, a tensor over the batch axes, or a number.
class Side {
 public:
  Side(const char* op, const TensorDict& td, const TensorDict& other) : other_(&other), operand_(0) {
    if (td.batch_size() != other.batch_size())
      fail("{}: the batch sizes are {} and {}", op, td.batch_size(), other.batch_size());
  }

  Side(const char* op, const TensorDict& td, const Operand& operand) : operand_(operand), batch_dims_(td.batch_dims()) {
    if (operand.tensor() != nullptr && !broadcasts_to(operand.tensor()->shape(), td.batch_size())) {
      fail("{}: a tensor of shape {} does not broadcast over the batch size {}", op, operand.tensor()->shape(),
           td.batch_size());
    }
  }

  const TensorDict* tensordict() const { return other_; }

  /// The operand for the tensor `x`. `partner` is the other TensorDict's tensor, and also holds any view that is made.
  Operand beside(const Tensor& x, Tensor& partner) const {
    if (other_ != nullptr) return partner;
    if (operand_.tensor() == nullptr || operand_.tensor()->dim() == 0) return operand_;
    partner = *operand_.tensor();
    for (int axis = batch_dims_; axis < x.dim(); ++axis) partner = unsqueeze(partner, -1);
    return partner;
  }

 private:
  const TensorDict* other_ = nullptr;
  Operand operand_;
  int batch_dims_ = 0;
};

enum class Order : bool { as_given, swapped };

TensorDict combine(const char* name, MapOp op, const TensorDict& td, const auto& other, Order order = Order::as_given) {
  const Side side(name, td, other);
  MapBatch batch(name, op);
  TensorDict result = map_leaves(name, td, side.tensordict(), [&](const Tensor& x, Tensor partner) {
    const Operand y = side.beside(x, partner);
    return order == Order::as_given ? batch.make({x, y}) : batch.make({y, x});
  });
  batch.flush();
  return result;
}

TensorDict map_all(const char* name, MapOp op, const TensorDict& td) {
  MapBatch batch(name, op);
  TensorDict result =
      map_leaves(name, td, nullptr, [&](const Tensor& x, const Tensor& /*partner*/) { return batch.make({x}); });
  batch.flush();
  return result;
}

/// Calls `write(x, partner, batch)` on every tensor twice: first with no batch, only to check, so that a refusal
/// changes nothing. Each partner is as it was before the first write. A tensor that is under several keys, as a tied
/// weight is, is written once. Tensors that may overlap, as "obs" and "next/obs" of one rollout do, are written by way
/// of copies.
template <class Write>
void write_leaves(const char* name, MapOp op, const TensorDict& td, const TensorDict* other, const Write& write) {
  const Footprint footprint(td);
  const TensorDict old = other != nullptr ? footprint.safe(*other) : TensorDict(),
                   *partners = other != nullptr ? &old : nullptr;
  map_leaves(name, td, partners, [&](const Tensor& x, const Tensor& partner) {
    write(x, partner, nullptr);
    return x;
  });
  if (other != nullptr && (footprint.has_ties || footprint.has_overlaps)) require_ties_agree(name, td, *other);
  std::unordered_multimap<const void*, const TensorImpl*> written;
  std::vector<std::pair<Tensor, Tensor>> copies;
  MapBatch batch(name, op);
  map_leaves(name, td, partners, [&](const Tensor& x, const Tensor& partner) {
    if (footprint.has_ties || footprint.has_overlaps) {
      const auto [first, last] = written.equal_range(impl(x).data);
      if (std::any_of(first, last, [&](const auto& done) { return has_same_elements(*done.second, impl(x)); }))
        return x;
      written.emplace(impl(x).data, &impl(x));
    }
    write(footprint.has_overlaps ? copies.emplace_back(x, clone(x)).second : x, partner, &batch);
    return x;
  });
  batch.flush();
  for (const auto& [x, result] : copies) x.copy_(result);
}

void check_copy(const char* name, const Tensor& x, const Tensor& source) {
  if (source.shape() != x.shape()) fail("{}: the shapes are {} and {}", name, x.shape(), source.shape());
  check_writable(name, impl(x), wants_grad(source));
}

/// Holds an operand as it was before the call's first write.
class OldOperand {
 public:
  OldOperand(const TensorDict& written, const Operand& x)
      : tensor_(x.tensor() != nullptr ? Footprint(written).safe(*x.tensor()) : Tensor()), number_(x.number()) {}
  operator Operand() const { return tensor_.defined() ? Operand(tensor_) : number_; }

 private:
  Tensor tensor_;
  Scalar number_;
};

void combine_in_place(const char* name, MapOp op, const TensorDict& td, const auto& other) {
  const Side side(name, td, other);
  write_leaves(name, op, td, side.tensordict(), [&](const Tensor& x, Tensor partner, MapBatch* batch) {
    const Operand y = side.beside(x, partner);
    batch != nullptr ? batch->write(x, {x, y}) : check_in_place(name, op, {x, y});
  });
}

}  // namespace

TensorDict TensorDict::apply(const std::function<Tensor(const Tensor&)>& function) const {
  return map_leaves("apply", *this, nullptr, [&](const Tensor& x, const Tensor& /*partner*/) { return function(x); });
}

TensorDict TensorDict::apply(const std::function<Tensor(const Tensor&, const Tensor&)>& function,
                             const TensorDict& other) const {
  return map_leaves("apply", *this, &other,
                    [&](const Tensor& x, const Tensor& partner) { return function(x, partner); });
}

TensorDict TensorDict::clone() const {
  return map_tensors(*this, [](const Tensor& x) { return x.clone(); });
}

TensorDict TensorDict::detach() const {
  return map_tensors(*this, [](const Tensor& x) { return x.detach(); });
}

TensorDict TensorDict::to(DType dtype) const {
  if (!is_floating_point(dtype))
    fail("to: a TensorDict converts between floating-point types, got {}; use apply()", dtype);
  return map_tensors(*this, [&](const Tensor& x) { return is_floating_point(x.dtype()) ? x.to(dtype) : x; });
}

void detail::copy_leaves(const char* op, const TensorDict& td, const TensorDict& other) {
  Keys keys;
  for (const Item& item : other.items(all_leaves)) {
    const Value& own = entry_at(op, td, item.key);
    if (!item.value.is<Tensor>() && !is_identical(own, item.value)) {
      fail(R"({}: "{}" is {}, and only tensors are written in place; use update())", op, item.key,
           item.value.type_name());
    }
    keys.emplace_back(item.key);
  }
  write_leaves(op, MapOp::copy, td.select(keys), &other, [&](const Tensor& x, const Tensor& source, MapBatch* batch) {
    batch != nullptr ? batch->write(x, {source}) : check_copy(op, x, source);
  });
}

void TensorDict::update_(const TensorDict& other) const { copy_leaves("update_", *this, other); }

void TensorDict::zero_() const {
  write_leaves("zero_", MapOp::copy, *this, nullptr, [](const Tensor& x, const Tensor& /*partner*/, MapBatch* batch) {
    batch != nullptr ? batch->write(x, {0}) : void(check_writable("zero_", impl(x), false));
  });
}

void TensorDict::lerp_(const TensorDict& end, const Operand& weight) const {
  const OldOperand old_weight(*this, weight);
  const Side ends("lerp_", *this, end), weights("lerp_", *this, Operand(old_weight));
  write_leaves("lerp_", MapOp::lerp, *this, ends.tensordict(), [&](const Tensor& x, const Tensor& y, MapBatch* batch) {
    if (!is_floating_point(x.dtype())) return batch != nullptr ? void(x.copy_(y)) : check_copy("lerp_", x, y);
    Tensor view;
    const Operand w = weights.beside(x, view);
    batch != nullptr ? batch->write(x, {x, y, w}) : check_in_place("lerp_", MapOp::lerp, {x, y, w});
  });
}

TensorDict operator-(const TensorDict& x) { return map_all("neg", MapOp::neg, x); }

#define SHEAF_ARITHMETIC(symbol, name)                                                                                \
  TensorDict operator symbol(const TensorDict& a, const TensorDict& b) { return combine(#name, MapOp::name, a, b); }  \
  TensorDict operator symbol(const TensorDict& a, const Operand& b) { return combine(#name, MapOp::name, a, b); }     \
  TensorDict operator symbol(const Operand& a, const TensorDict& b) {                                                 \
    return combine(#name, MapOp::name, b, a, Order::swapped);                                                         \
  }                                                                                                                   \
  void TensorDict::name##_(const TensorDict& other) const { combine_in_place(#name "_", MapOp::name, *this, other); } \
  void TensorDict::name##_(const Operand& other) const {                                                              \
    combine_in_place(#name "_", MapOp::name, *this, Operand(OldOperand(*this, other)));                               \
  }

SHEAF_ARITHMETIC(+, add)
SHEAF_ARITHMETIC(-, sub)
SHEAF_ARITHMETIC(*, mul)
SHEAF_ARITHMETIC(/, div)

}  // namespace sheaf
