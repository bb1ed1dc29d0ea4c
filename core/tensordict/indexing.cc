// Reading and writing rows.

#include <algorithm>

#include "core/autograd/node.h"
#include "core/ops/checks.h"
#include "core/ops/row_copier.h"
#include "core/ops/subscript.h"
#include "core/ops/tap.h"
#include "core/tensordict/batch.h"
#include "core/tensordict/overlap.h"
#include "core/tensordict/rows.h"

namespace sheaf {

using namespace detail;

namespace {

/// An index on the batch axes, made fit for any tensor that starts with them. What is costly happens once: finding a
/// mask's positions, and moving positions to a device.
class BatchIndex {
 public:
  BatchIndex(const char* op, const Shape& batch_size, std::span<const Index> given) {
    int left = batch_size.size(), axis = 0;
    for (const Index& index : given) left -= axes_taken(index);
    const auto is_ellipsis = [](const Index& index) { return index.kind() == Index::Kind::ellipsis; };
    if (left < 0)
      fail("{}: the index takes {} axes but the batch size is {}", op, batch_size.size() - left, batch_size);
    if (std::count_if(given.begin(), given.end(), is_ellipsis) > 1) fail("{}: an index has at most one ellipsis", op);
    for (const Index& index : given) {
      const int taken = is_ellipsis(index) ? left : axes_taken(index);
      const bool is_mask = index.kind() == Index::Kind::tensor && index.tensor().dtype() == DType::boolean;
      if (is_ellipsis(index)) {
        indices_.insert(indices_.end(), static_cast<std::size_t>(left), Slice());
      } else if (is_mask && taken > 0 && index.tensor().shape() == axes_between(batch_size, axis, axis + taken)) {
        for (Tensor& positions : nonzero(index.tensor()).unbind(1)) indices_.emplace_back(std::move(positions));
      } else {
        indices_.push_back(index);
      }
      axis += taken;
    }
    const Subscript subscript(op, batch_size, batch_size, indices_);
    selected = subscript.checked_shape();
    has_tensors_ = subscript.has_tensors();
  }

  const std::vector<Index>& for_tensor(const Tensor& x) const {
    if (!has_tensors_) return indices_;
    if (moved_.empty() || moved_to_ != x.device()) {
      moved_.clear();
      for (const Index& index : indices_)
        moved_.push_back(index.kind() == Index::Kind::tensor ? index.tensor().to(x.device()) : index);
      moved_to_ = x.device();
    }
    return moved_;
  }

  Tensor operator()(const Tensor& x) const { return index(x, for_tensor(x)); }

  /// Has `copier` do `target[*this] = source`. False if that is more than a copy of rows.
  bool copy_rows(const Tensor& target, const Tensor& source, RowCopier& copier) const {
    const TensorImpl &whole = impl(target), &from = impl(source);
    if (is_tapped() || wants_grad(target, source) || whole.dtype != from.dtype || whole.device != from.device)
      return false;
    if (has_tensors_ && (indices_.size() > 1 || indices_[0].tensor().dtype() != DType::i64)) return false;
    const Tensor part = has_tensors_ ? target : (*this)(target),
                 positions = has_tensors_ ? for_tensor(target)[0].tensor() : Tensor();
    const int row_axes = std::min(1, part.dim());
    const auto to = Rows::of(impl(part), row_axes), given = Rows::of(from, has_tensors_ ? positions.dim() : row_axes);
    if (!to || !given || (has_tensors_ && !positions.is_contiguous())) return false;
    if (has_tensors_) check_positions("set_at", positions, to->count, 0);
    copier.choose(positions, to->count, has_tensors_);
    copier.add(whole.device, {{impl(part).data, whole.storage.get(), &whole.shape},
                              from.address(),
                              to->step,
                              given->step,
                              given->count,
                              given->bytes});
    return true;
  }

  /// The batch size of the rows that it picks.
  Shape selected;

 private:
  std::vector<Index> indices_;
  bool has_tensors_ = false;
  mutable std::vector<Index> moved_;
  mutable Device moved_to_;
};

/// `td[index] = values`, in two passes: one that can refuse and one that writes.
class RowWriter {
 public:
  RowWriter(const TensorDict& td, std::span<const Index> indices)
      : index_("set_at", td.batch_size(), indices), dims_(td.batch_dims()) {}

  void write_all(TensorDict& td, const Footprint& written, const TensorDict& values) const {
    if (!broadcasts_to(values.batch_size(), index_.selected)) {
      fail("set_at: values of batch size {} do not broadcast to the selected {}", values.batch_size(), index_.selected);
    }
    const TensorDict old = written.safe(values);
    const TensorDict source = values.batch_size() == index_.selected ? old : old.expand(index_.selected);
    check(td, source, {});
    const bool are_apart = !written.has_ties && !written.has_overlaps;
    if (!are_apart) require_ties_agree("set_at", td, values);
    RowCopier copier("set_at");
    write(td, source, are_apart ? &copier : nullptr);
    copier.flush();
  }

 private:
  /// What the target's shape must be, for a source of this shape.
  Shape whole_shape(const TensorDict& td, const Shape& source) const {
    return with_front(source, index_.selected.size(), axes_between(td.batch_size(), 0, dims_));
  }

  void check(const TensorDict& td, const TensorDict& source, const Trail& trail) const {
    for (const auto& [name, old] : entries_of(td)) {
      const Trail here = trail / name;
      const Value* value = entries_of(source).find(name);
      if (value == nullptr)
        fail(R"(set_at: the values lack "{}", so those rows would keep stale data; add it, or write to a select())",
             here.path());
      if (old.is<Tensor>() != value->is<Tensor>() || old.is<TensorDict>() != value->is<TensorDict>()) {
        fail(R"(set_at: "{}" is {}, but {} in the values)", here.path(), old.type_name(), value->type_name());
      }
      if (const auto* tensor = old.get_if<Tensor>()) {
        const Tensor& given = *value->get_if<Tensor>();
        check_shape(td, tensor->shape(), given.shape(), here);
        at_key(here, [&] { check_writable("set_at", impl(*tensor), wants_grad(given)); });
      } else if (const auto* child = old.get_if<TensorDict>()) {
        check_shape(td, child->batch_size(), value->get_if<TensorDict>()->batch_size(), here);
        check(*child, *value->get_if<TensorDict>(), here);
      }
    }
  }

  void check_shape(const TensorDict& td, const Shape& old, const Shape& given, const Trail& trail) const {
    if (old == whole_shape(td, given)) return;
    fail(R"(set_at: "{}" needs shape {}, got {})", trail.path(), with_front(old, dims_, index_.selected), given);
  }

  void write(TensorDict& td, const TensorDict& source, RowCopier* copier) const {
    Dict& entries = ValueAccess::entries(td);
    for (const auto& [name, value] : entries_of(source)) {
      if (const auto* tensor = value.get_if<Tensor>()) {
        if (!entries.contains(name)) entries.set(name, zeros(whole_shape(td, tensor->shape()), tensor->options()));
        const Tensor& target = *entries[name].get_if<Tensor>();
        if (copier == nullptr || !index_.copy_rows(target, *tensor, *copier))
          target.index_put_(index_.for_tensor(target), tensor->to(target.device()));
        continue;
      }
      // Taken out and set again, so that a long List is not copied and the depth is kept up.
      Value* old = ValueAccess::find(entries, name);
      Value entry = old != nullptr ? std::move(*old) : Value();
      if (const auto* child = value.get_if<TensorDict>()) {
        if (old == nullptr) entry = TensorDict({}, whole_shape(td, child->batch_size()));
        write(*ValueAccess::get_if<TensorDict>(entry), *child, copier);
      } else if (ValueAccess::is_per_row(entry) || !is_identical(entry, value)) {
        write_rows(td, entry, rows_of(source, value));
      }
      entries.set(name, std::move(entry));
    }
  }

  void write_rows(const TensorDict& td, Value& entry, const List& rows) const {
    if (!ValueAccess::is_per_row(entry)) entry = ValueAccess::per_row(rows_of(td, entry));
    const Value* row = rows.begin();
    for (const std::int64_t number : index_(row_numbers(td.batch_size())).to_vector<std::int64_t>()) {
      ValueAccess::get_if<List>(entry)->set(static_cast<std::size_t>(number), *row++);
    }
  }

  BatchIndex index_;
  int dims_;
};

}  // namespace

TensorDict TensorDict::index(std::span<const Index> indices) const {
  if (indices.size() == 1 && batch_dims() > 0) {
    const Index& rows = indices[0];
    if (rows.kind() == Index::Kind::slice) return slice_rows(*this, rows.slice());
    if (rows.kind() == Index::Kind::tensor && rows.tensor().dtype() == DType::i64 && rows.tensor().is_contiguous())
      return take_rows(*this, rows.tensor());
  }
  const BatchIndex pick("index", batch_size_, indices);
  return rebatch(*this, batch_dims(), pick.selected, pick);
}

TensorDict TensorDict::operator[](const Index& index) const { return this->index({&index, 1}); }

TensorDict TensorDict::operator[](std::initializer_list<Index> indices) const { return index(indices); }

TensorDict& TensorDict::set_at(const Index& index, const TensorDict& values) & {
  if (index.kind() == Index::Kind::position && put_row(*this, index.position(), values)) return *this;
  return set_at({index}, values);
}

TensorDict& TensorDict::set_at(std::initializer_list<Index> indices, const TensorDict& values) & {
  const Footprint written(*this);
  // An index may be one of the tensors that are written.
  std::vector<Index> old(indices);
  for (Index& index : old) {
    if (index.kind() == Index::Kind::tensor) index = written.safe(index.tensor());
  }
  RowWriter(*this, old).write_all(*this, written, values);
  return *this;
}

TensorDict TensorDict::gather(int dim, const Tensor& index) const {
  const int axis = batch_axis("gather", *this, dim);
  if (index.dim() != batch_dims())
    fail("gather: an index of shape {} must have the axes of batch size {}", index.shape(), batch_size_);
  return rebatch(*this, batch_dims(), index.shape(), [&](const Tensor& x) {
    Tensor positions = x.device().is_cpu() ? index.cpu() : index;
    while (positions.dim() < x.dim()) positions = positions.unsqueeze(-1);
    return x.gather(axis, positions.expand(with_front(x.shape(), batch_dims(), index.shape())));
  });
}

}  // namespace sheaf
