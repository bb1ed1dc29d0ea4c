// Reshaping, dividing and joining along the batch axes.

#include "core/tensordict/batch.h"

#include <algorithm>

#include "core/ops/join.h"

namespace sheaf {

using namespace detail;

namespace {

/// A tensor with no memory to speak of, on which an op checks its arguments and shows the batch size that results.
Tensor outline(const TensorDict& td) { return expand(empty({}), td.batch_size()); }

TensorDict regrouped(const TensorDict& td, const Shape& batch_size) {
  return rebatch(td, td.batch_dims(), batch_size,
                 [&](const Tensor& x) { return reshape(x, with_front(x.shape(), td.batch_dims(), batch_size)); });
}

using Divide = std::function<std::vector<Tensor>(const Tensor&)>;

/// `batch_sizes` has the first `old_dims` axes of each part.
std::vector<TensorDict> divide(const TensorDict& td, int old_dims, const std::vector<Shape>& batch_sizes,
                               const Divide& op) {
  std::vector<TensorDict> parts;
  parts.reserve(batch_sizes.size());
  for (const Shape& front : batch_sizes) parts.push_back(TensorDict({}, with_front(td.batch_size(), old_dims, front)));
  for (const Item& item : entries_of(td)) {
    const auto deal = [&](auto value_of) {
      for (std::size_t i = 0; i < parts.size(); ++i) ValueAccess::entries(parts[i]).set(item.key, value_of(i));
    };
    if (const auto* tensor = item.value.get_if<Tensor>()) {
      auto pieces = op(*tensor);
      deal([&](std::size_t i) { return std::move(pieces[i]); });
    } else if (const auto* child = item.value.get_if<TensorDict>()) {
      auto pieces = divide(*child, old_dims, batch_sizes, op);
      deal([&](std::size_t i) { return std::move(pieces[i]); });
    } else if (ValueAccess::is_per_row(item.value)) {
      const auto numbers = op(row_numbers(td.batch_size()));
      deal([&](std::size_t i) { return pick_rows(*item.value.get_if<List>(), numbers[i]); });
    } else {
      deal([&](std::size_t /*i*/) { return item.value; });
    }
  }
  return parts;
}

std::vector<TensorDict> divide(const TensorDict& td, const Divide& op) {
  std::vector<Shape> batch_sizes;
  for (const Tensor& part : op(outline(td))) batch_sizes.push_back(part.shape());
  return divide(td, td.batch_dims(), batch_sizes, op);
}

class Joiner {
 public:
  Joiner(const char* op, bool stacks, int axis) : op_(op), stacks_(stacks), axis_(axis), copier_(op) {}

  /// All the leaves are copied together.
  TensorDict join_all(const PoolVector<const TensorDict*>& parts) {
    TensorDict whole = join(parts, {});
    copier_.flush();
    return whole;
  }

 private:
  TensorDict join(const PoolVector<const TensorDict*>& parts, const Trail& trail) {
    const Shape batch_size = joined_batch_size(parts, trail);
    const Dict& first = entries_of(*parts[0]);
    for (std::size_t i = 1; i < parts.size(); ++i) {
      if (entries_of(*parts[i]).size() != first.size()) refuse_keys(parts, i, trail);
    }
    PoolVector<const Value*> values(parts.size());
    Dict entries = ValueAccess::transform(first, [&](const Item& item) {
      for (std::size_t i = 0; i < parts.size(); ++i) {
        const Item& in_place = entries_of(*parts[i]).begin()[&item - first.begin()];
        values[i] = is_same_name(in_place.key, item.key) ? &in_place.value : entries_of(*parts[i]).find(item.key);
        if (values[i] == nullptr) refuse_keys(parts, i, trail);
        if (values[i]->is<Tensor>() != item.value.is<Tensor>() ||
            values[i]->is<TensorDict>() != item.value.is<TensorDict>()) {
          fail(R"({}: "{}" is {} in part 0 but {} in part {})", op_, (trail / item.key).path(), item.value.type_name(),
               values[i]->type_name(), i);
        }
      }
      return join_entry(parts, values, trail / item.key);
    });
    return ValueAccess::make(std::move(entries), batch_size);
  }

  void refuse_keys(const PoolVector<const TensorDict*>& parts, std::size_t i, const Trail& trail) const {
    require_same_keys(op_, trail, *parts[0], "part 0", *parts[i], fmt::format("part {}", i));
  }

  Shape joined_batch_size(const PoolVector<const TensorDict*>& parts, const Trail& trail) const {
    const Shape first = parts[0]->batch_size();
    std::int64_t total = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Shape& own = ValueAccess::batch_size(*parts[i]);
      if (own != first && (stacks_ || own.size() != first.size() || with_size(own, axis_, first[axis_]) != first)) {
        fail("{}: part {} has batch size {} but part 0 has {}{}", op_, i, own, first,
             trail.parent != nullptr ? fmt::format(R"( (at key "{}"))", trail.path()) : "");
      }
      total += stacks_ ? 1 : own[axis_];
    }
    return stacks_ ? with_axis(first, axis_, total) : with_size(first, axis_, total);
  }

  Value join_entry(const PoolVector<const TensorDict*>& parts, const PoolVector<const Value*>& values,
                   const Trail& trail) {
    if (values[0]->is<Tensor>()) {
      PoolVector<std::reference_wrapper<const Tensor>> leaves;
      leaves.reserve(values.size());
      for (const Value* value : values) leaves.emplace_back(*value->get_if<Tensor>());
      const Parts kind = stacks_ ? Parts::lack_axis : Parts::have_axis;
      return at_key(trail, [&] { return detail::join(op_, std::span(std::as_const(leaves)), axis_, kind, copier_); });
    }
    if (values[0]->is<TensorDict>()) {
      PoolVector<const TensorDict*> children;
      children.reserve(values.size());
      for (const Value* value : values) children.push_back(value->get_if<TensorDict>());
      return join(children, trail);
    }
    const auto is_as_first = [&](const Value* value) { return is_identical(*value, *values[0]); };
    if (!ValueAccess::is_per_row(*values[0]) && std::all_of(values.begin(), values.end(), is_as_first))
      return *values[0];
    List rows;
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      tensors.push_back(row_numbers(parts[i]->batch_size()) + rows.size());
      for (const Value& row : rows_of(*parts[i], *values[i])) rows.push_back(row);
    }
    return pick_rows(rows, stacks_ ? stack(tensors, axis_) : cat(tensors, axis_));
  }

  const char* op_;
  bool stacks_;
  int axis_;
  RowCopier copier_;
};

TensorDict join(const char* op, bool stacks, std::span<const TensorDict> parts, int dim) {
  if (parts.empty()) fail("{}: needs at least one TensorDict", op);
  PoolVector<const TensorDict*> pointers;
  pointers.reserve(parts.size());
  for (const TensorDict& part : parts) pointers.push_back(&part);
  return Joiner(op, stacks, batch_axis(op, parts[0], dim, stacks ? 1 : 0)).join_all(pointers);
}

}  // namespace

int detail::batch_axis(const char* op, const TensorDict& td, std::int64_t dim, int added) {
  const int rank = td.batch_dims() + added;
  if (dim < -rank || dim >= rank) fail("{}: dim {} is out of range for batch size {}", op, dim, td.batch_size());
  return wrap_dim(op, dim, rank);
}

Value detail::pick_rows(const List& rows, const Tensor& numbers) {
  List picked;
  picked.reserve(static_cast<std::size_t>(numbers.numel()));
  for (const std::int64_t number : numbers.to_vector<std::int64_t>())
    picked.push_back(rows[static_cast<std::size_t>(number)]);
  return entry_for_rows(std::move(picked), numbers.shape());
}

TensorDict TensorDict::reshape(const Shape& batch_size) const {
  return regrouped(*this, outline(*this).reshape(batch_size).shape());
}

TensorDict TensorDict::flatten(int start_dim, int end_dim) const {
  return regrouped(*this, outline(*this).flatten(start_dim, end_dim).shape());
}

TensorDict TensorDict::squeeze() const { return regrouped(*this, outline(*this).squeeze().shape()); }

TensorDict TensorDict::squeeze(int dim) const {
  return regrouped(*this, outline(*this).squeeze(batch_axis("squeeze", *this, dim)).shape());
}

TensorDict TensorDict::unsqueeze(int dim) const {
  return regrouped(*this, with_axis(batch_size_, batch_axis("unsqueeze", *this, dim, 1), 1));
}

TensorDict TensorDict::permute(const Shape& dims) const {
  return rebatch(*this, batch_dims(), outline(*this).permute(dims).shape(), [&](const Tensor& x) {
    Shape order;
    for (int axis = 0; axis < x.dim(); ++axis)
      order.push_back(axis < dims.size() ? batch_axis("permute", *this, dims[axis]) : axis);
    return x.permute(order);
  });
}

TensorDict TensorDict::transpose(int dim0, int dim1) const {
  const auto op = [a = batch_axis("transpose", *this, dim0),
                   b = batch_axis("transpose", *this, dim1)](const Tensor& x) { return x.transpose(a, b); };
  return rebatch(*this, batch_dims(), op(outline(*this)).shape(), op);
}

TensorDict TensorDict::expand(const Shape& batch_size) const {
  const Shape front = outline(*this).expand(batch_size).shape();
  return rebatch(*this, batch_dims(), front,
                 [&](const Tensor& x) { return x.expand(with_front(x.shape(), batch_dims(), front)); });
}

std::vector<TensorDict> TensorDict::split(std::int64_t split_size, int dim) const {
  return divide(*this,
                [=, axis = batch_axis("split", *this, dim)](const Tensor& x) { return x.split(split_size, axis); });
}

std::vector<TensorDict> TensorDict::split_with_sizes(const std::vector<std::int64_t>& sizes, int dim) const {
  const int axis = batch_axis("split_with_sizes", *this, dim);
  return divide(*this, [&](const Tensor& x) { return sheaf::split_with_sizes(x, sizes, axis); });
}

std::vector<TensorDict> TensorDict::chunk(std::int64_t chunks, int dim) const {
  return divide(*this, [=, axis = batch_axis("chunk", *this, dim)](const Tensor& x) { return x.chunk(chunks, axis); });
}

std::vector<TensorDict> TensorDict::unbind(int dim) const {
  return divide(*this, [axis = batch_axis("unbind", *this, dim)](const Tensor& x) { return x.unbind(axis); });
}

TensorDict cat(const std::vector<TensorDict>& parts, int dim) { return join("cat", false, parts, dim); }
TensorDict cat(std::initializer_list<TensorDict> parts, int dim) { return join("cat", false, parts, dim); }
TensorDict stack(const std::vector<TensorDict>& parts, int dim) { return join("stack", true, parts, dim); }
TensorDict stack(std::initializer_list<TensorDict> parts, int dim) { return join("stack", true, parts, dim); }

}  // namespace sheaf
