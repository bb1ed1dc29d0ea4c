#include "sheaf/ops/join.h"

#include <algorithm>
#include <span>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "core/ops/join.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Deals out consecutive views of a whole.
class Cutter {
 public:
  Cutter(const TensorImpl& whole, int axis, Parts parts)
      : whole_(whole),
        axis_(axis),
        parts_(parts),
        shape_(parts == Parts::have_axis ? whole.shape : without_axis(whole.shape, axis)),
        strides_(parts == Parts::have_axis ? whole.strides : without_axis(whole.strides, axis)) {}

  Tensor next(std::int64_t size) {
    if (parts_ == Parts::have_axis) shape_[axis_] = size;
    return alias(whole_, shape_, strides_, std::exchange(position_, position_ + size) * whole_.strides[axis_]);
  }

  Tensor next_like(const Shape& part) { return next(size_of(part)); }

  /// The address of that view, without making it.
  Address skip(const Shape& part) {
    return whole_.address(std::exchange(position_, position_ + size_of(part)) * whole_.strides[axis_]);
  }

 private:
  std::int64_t size_of(const Shape& part) const { return parts_ == Parts::have_axis ? part[axis_] : 1; }

  const TensorImpl& whole_;
  int axis_;
  Parts parts_;
  Shape shape_, strides_;
  std::int64_t position_ = 0;
};

template <class Part>
void copy_parts(const TensorImpl& whole, std::span<const Part> tensors, int axis, Parts parts, RowCopier& copier) {
  if (whole.numel == 0) return;
  if (is_tapped()) {
    OpCall call = {basic::Join{axis}, {}, &whole};
    for (const Tensor& tensor : tensors) call.inputs.emplace_back(tensor);
    return tapped(call, [&] { copy_parts(whole, tensors, axis, parts, copier), copier.flush(); });
  }
  const std::int64_t row_bytes =
      whole.shape[axis] * whole.strides[axis] * static_cast<std::int64_t>(element_size(whole.dtype));
  Cutter cutter(whole, axis, parts);
  for (const Tensor& tensor : tensors) {
    const TensorImpl& part = impl(tensor);
    const auto rows = part.dtype == whole.dtype ? Rows::of(part, axis) : std::nullopt;
    // One long row goes faster through the element-wise kernels, which threads can share.
    if (rows && rows->bytes < 256 << 10) {
      copier.add(whole.device,
                 {cutter.skip(part.shape), part.address(), row_bytes, rows->step, rows->count, rows->bytes});
    } else {
      copy_elements(impl(cutter.next_like(part.shape)), part);
    }
  }
}

Tensor join_now(const char* op, std::span<const Tensor> tensors, int dim, Parts parts) {
  RowCopier copier(op);
  Tensor result = join(op, tensors, dim, parts, copier);
  copier.flush();
  return result;
}

/// Gives the parts their shares of the whole's gradient, with their history.
void give_parts(Backward& pass, int axis, Parts parts, int count) {
  std::vector<std::int64_t> sizes;
  for (int i = 0; parts == Parts::have_axis && i < count; ++i) sizes.push_back(pass.input(i).shape[axis]);
  int input = 0;
  for (const Tensor& share : sizes.empty() ? unbind(pass.grad(), axis) : split_with_sizes(pass.grad(), sizes, axis))
    pass.give(input++, share);
}

/// The gradient of a whole from those of its parts, with its history.
Tensor joined_gradients(const Backward& pass, int axis, Parts parts,
                        const std::function<std::int64_t(std::int64_t)>& size_of) {
  const Edge& whole = pass.input(0);
  const Tensor zero = zeros({}, {whole.dtype, whole.device});
  std::vector<Tensor> pieces;
  for (const Tensor& grad : pass.grads()) {
    if (grad.defined()) {
      pieces.push_back(parts == Parts::have_axis ? grad : unsqueeze(grad, axis));
    } else {
      pieces.push_back(expand(zero, with_size(whole.shape, axis, size_of(std::ssize(pieces)))));
    }
  }
  return cat(pieces, axis);
}

/// One node for all the parts, so that their gradients meet in one buffer and not in a full-size one each.
template <class SizeOf>
std::vector<Tensor> divide(const char* op, const Tensor& x, int axis, Parts parts, std::int64_t count, SizeOf size_of) {
  std::vector<Tensor> views;
  views.reserve(static_cast<std::size_t>(count));
  Cutter cutter(impl(x), axis, parts);
  for (std::int64_t i = 0; i < count; ++i) views.push_back(cutter.next(size_of(i)));
  if (!wants_grad(x)) return views;

  const auto rule = [axis, parts, size_of](Backward& pass) {
    if (pass.creates_graph()) return pass.give(0, joined_gradients(pass, axis, parts, size_of));
    pass.produce(0, [&](const Tensor& out, bool add) {
      Cutter places(impl(out), axis, parts);
      std::int64_t i = 0;
      for (const Tensor& grad : pass.grads()) {
        const Tensor place = places.next(size_of(i++));
        if (grad.defined()) {
          add ? place.add_(grad) : place.copy_(grad);
        } else if (!add) {
          place.zero_();
        }
      }
    });
  };
  Recording recording(op, 1, Differentiable{Reusable{rule}});
  recording.input(x);
  for (const Tensor& view : views) recording.output(view);
  return views;
}

}  // namespace

template <class Part>
Tensor detail::join(const char* op, std::span<const Part> tensors, int dim, Parts parts, RowCopier& copier) {
  if (tensors.empty()) fail("{}: needs at least one tensor", op);
  const TensorImpl& first = impl(tensors[0]);
  const bool has_axis = parts == Parts::have_axis;
  if (has_axis && first.rank() == 0) fail("{}: scalars have no axis to join along; use stack", op);
  const int axis = wrap_dim(op, dim, first.rank() + (has_axis ? 0 : 1));
  Shape shape = has_axis ? with_size(first.shape, axis, 0) : with_axis(first.shape, axis, 0);
  DType dtype = first.dtype;
  bool requires_grad = false;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorImpl& part = impl(tensors[i]);
    require_same_device(op, first, part);
    const bool is_free = has_axis && part.rank() == first.rank();
    if (part.shape != first.shape && (!is_free || with_size(part.shape, axis, first.shape[axis]) != first.shape)) {
      fail("{}: tensor {} has shape {} but tensor 0 has {}{}", op, i, part.shape, first.shape,
           has_axis ? fmt::format("; only axis {} may differ", axis) : "");
    }
    shape[axis] += has_axis ? part.shape[axis] : 1;
    if (part.dtype != dtype) dtype = promote_types(dtype, part.dtype);
    requires_grad |= part.requires_grad;
  }

  Tensor result = allocate(shape, dtype, first.device);
  copy_parts(impl(result), tensors, axis, parts, copier);
  if (!requires_grad || !thread_context.grad_enabled) return result;

  Recording recording(op, tensors.size(),
                      Differentiable{[axis, parts, count = static_cast<int>(tensors.size())](Backward& pass) {
                        if (pass.creates_graph()) return give_parts(pass, axis, parts, count);
                        Cutter grads(impl(pass.grad()), axis, parts);
                        for (int i = 0; i < count; ++i) pass.give(i, grads.next_like(pass.input(i).shape));
                      }});
  for (const Tensor& part : tensors) recording.input(part);
  recording.output(result);
  return result;
}

template Tensor detail::join(const char*, std::span<const std::reference_wrapper<const Tensor>>, int, Parts,
                             RowCopier&);

Tensor cat(const std::vector<Tensor>& tensors, int dim) { return join_now("cat", tensors, dim, Parts::have_axis); }
Tensor cat(std::initializer_list<Tensor> tensors, int dim) { return join_now("cat", tensors, dim, Parts::have_axis); }
Tensor stack(const std::vector<Tensor>& tensors, int dim) { return join_now("stack", tensors, dim, Parts::lack_axis); }
Tensor stack(std::initializer_list<Tensor> tensors, int dim) {
  return join_now("stack", tensors, dim, Parts::lack_axis);
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  if (repeats.size() < x.dim() || std::any_of(repeats.begin(), repeats.end(), [](std::int64_t n) { return n < 0; })) {
    fail("repeat: {} must have a count, not negative, for each axis of {}", repeats, x.shape());
  }
  Tensor result = x;
  while (result.dim() < repeats.size()) result = unsqueeze(result, 0);
  // The last copy is the largest, and so gets the longest runs.
  for (int axis = repeats.size() - 1; axis >= 0; --axis) {
    const Shape shape = result.shape();
    const std::int64_t before = axes_between(shape, 0, axis).numel(),
                       rest = axes_between(shape, axis, shape.size()).numel();
    const Tensor tiles = expand(reshape(result, {before, 1, rest}), {before, repeats[axis], rest});
    result = reshape(tiles, with_size(shape, axis, shape[axis] * repeats[axis]));
  }
  return impl(result).is_contiguous && impl(result).storage.get() != impl(x).storage.get() ? result : clone(result);
}

Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, int dim) {
  const int axis = wrap_dim("repeat_interleave", dim, x.dim());
  if (repeats < 0) fail("repeat_interleave: the count cannot be negative, got {}", repeats);
  const Shape shape = x.shape();
  const std::int64_t through = axes_between(shape, 0, axis + 1).numel(),
                     rest = axes_between(shape, axis + 1, shape.size()).numel();
  const Tensor copies = clone(expand(reshape(x, {through, 1, rest}), {through, repeats, rest}));
  return view(copies, with_size(shape, axis, Shape{shape[axis], repeats}.numel()));
}

Tensor roll(const Tensor& x, std::int64_t shift, int dim) {
  const int axis = wrap_dim("roll", dim, x.dim());
  const std::int64_t size = x.size(axis), moved = size == 0 ? 0 : (shift % size + size) % size;
  return cat({narrow(x, axis, size - moved, moved), narrow(x, axis, 0, size - moved)}, axis);
}

Tensor pad_sequence(const std::vector<Tensor>& sequences, PadOptions options) {
  if (sequences.empty()) fail("pad_sequence: needs at least one sequence");
  std::int64_t longest = 0;
  for (const Tensor& sequence : sequences) {
    if (sequence.dim() == 0 || without_axis(sequence.shape(), 0) != without_axis(sequences[0].shape(), 0)) {
      fail("pad_sequence: shapes {} and {} must have a first axis, and differ only there", sequences[0].shape(),
           sequence.shape());
    }
    longest = std::max(longest, sequence.size(0));
  }
  const Shape each = with_size(sequences[0].shape(), 0, longest);
  const Tensor padding = full({}, options.padding_value, sequences[0].options());
  std::vector<Tensor> pieces;
  for (const Tensor& sequence : sequences) {
    pieces.push_back(sequence);
    pieces.push_back(expand(padding, with_size(each, 0, longest - sequence.size(0))));
  }
  const Tensor padded = view(cat(pieces), with_axis(each, 0, std::ssize(sequences)));
  return options.batch_first ? padded : contiguous(transpose(padded, 0, 1));
}

std::vector<Tensor> split(const Tensor& x, std::int64_t split_size, int dim) {
  const int axis = wrap_dim("split", dim, x.dim());
  if (split_size <= 0) fail("split: the size must be positive, got {}", split_size);
  const std::int64_t size = x.size(axis), count = size == 0 ? 1 : (size - 1) / split_size + 1;
  return divide("split", x, axis, Parts::have_axis, count,
                [=](std::int64_t i) { return std::min(split_size, size - i * split_size); });
}

std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& sizes, int dim) {
  const int axis = wrap_dim("split_with_sizes", dim, x.dim());
  std::int64_t total = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || __builtin_add_overflow(total, size, &total)) fail("split_with_sizes: {} is not a valid size", size);
  }
  if (total != x.size(axis)) {
    fail("split_with_sizes: the sizes add up to {} but axis {} has size {}", total, axis, x.size(axis));
  }
  return divide("split_with_sizes", x, axis, Parts::have_axis, std::ssize(sizes),
                [sizes](std::int64_t i) { return sizes[static_cast<std::size_t>(i)]; });
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, int dim) {
  const int axis = wrap_dim("chunk", dim, x.dim());
  if (chunks <= 0) fail("chunk: the count must be positive, got {}", chunks);
  if (x.size(axis) > 0) return split(x, (x.size(axis) - 1) / chunks + 1, axis);
  return divide("chunk", x, axis, Parts::have_axis, chunks, [](std::int64_t /*i*/) { return 0; });
}

std::vector<Tensor> unbind(const Tensor& x, int dim) {
  const int axis = wrap_dim("unbind", dim, x.dim());
  return divide("unbind", x, axis, Parts::lack_axis, x.size(axis), [](std::int64_t /*i*/) { return 1; });
}

}  // namespace sheaf
