#include "core/ops/selection.h"

#include <algorithm>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

void check_all_but_range(const char* op, const TensorImpl& given, std::int64_t size, int axis) {
  if (given.dtype != DType::i64 && given.dtype != DType::i32) {
    fail("{}: positions must be i64 or i32, got {}; convert them with to()", op, given.dtype);
  }
  if (size == 0 && given.numel > 0) fail("{}: axis {} has size 0, so every index is out of range", op, axis);
}

}  // namespace

void check_positions(const char* op, const Tensor& positions, std::int64_t size, int axis) {
  check_all_but_range(op, impl(positions), size, axis);
  if (positions.device().is_cpu()) check_bounds(op, positions, -size, size - 1, Indexed::message, axis);
}

Tensor without_wrapping(const char* op, const Tensor& classes, std::int64_t count) {
  check_positions(op, classes, count, 0);
  if (classes.device().is_cuda()) return where(classes < 0, classes - count, classes);
  check_bounds(op, classes, 0, count - 1, "{0}: class {1} is out of range for {2} classes");
  return classes;
}

/// A selection in a gradient rule, which must notice if the positions change before it runs.
class Selection::Kept {
 public:
  explicit Kept(const Selection& selection) : selection_(selection) {
    for (Choice& choice : selection_.choices_) {
      if (impl(choice.positions).storage->is_exposed()) choice.positions = clone(choice.positions);
      versions_.emplace_back(choice.positions);
    }
  }

  const Selection& unpack(const Backward& pass) const {
    for (const Saved& positions : versions_) pass.unpack(positions);
    return selection_;
  }

 private:
  Selection selection_;
  PoolVector<Saved> versions_;
};

void Selection::choose(const TensorImpl& indexed, int axis, const Tensor& positions) {
  const TensorImpl& given = impl(positions);
  // A read on the CPU checks each position as it goes, which saves a pass.
  if (is_read_ && indexed.device.is_cpu() && shape_.numel() > 0) {
    check_all_but_range(op_, given, indexed.shape[axis], axis);
  } else {
    check_positions(op_, positions, indexed.shape[axis], axis);
  }
  if (given.device.is_cuda()) require_same_device(op_, indexed, given);
  const bool is_at_hand = given.device == indexed.device || indexed.device.is_cpu();
  // A write must not change its own positions.
  choices_.push_back({axis, is_at_hand ? safe_from_writes(positions, indexed) : to(positions, indexed.device)});
}

// A running sum stops growing: at 256 or 2048 in half precision, and in f32 it is off by 1% after a million terms.
// Widening takes a pass over all of `indexed`, so f32 does without where that would outweigh the job.
bool Selection::add_widely(const TensorImpl& dense, const TensorImpl& indexed) const {
  std::int64_t most_terms = 1;
  for (int axis = 0; !are_distinct && axis < shape_.size(); ++axis) most_terms *= walks_[axis] < 0 ? shape_[axis] : 1;
  const DType wide =
      most_terms > 1024 && indexed.numel <= 16 * shape_.numel() ? DType::f64 : compute_type(indexed.dtype);
  if (!is_floating_point(indexed.dtype) || wide == indexed.dtype) return false;
  if (most_terms == 1) {
    run(IndexMode::write, impl(read(detached_alias(indexed)) + detached_alias(dense)), indexed);
  } else {
    const Tensor total = to(detached_alias(indexed), wide);
    run(IndexMode::add, impl(to(detached_alias(dense), wide)), impl(total));
    copy_elements(indexed, impl(total));
  }
  return true;
}

[[gnu::cold]] void Selection::run_tapped(IndexMode mode, const TensorImpl& dense, const TensorImpl& indexed) const {
  const Tensor whole = detached_alias(indexed), values = mode == IndexMode::read ? Tensor() : detached_alias(dense);
  basic::Select select = {mode, shape_, walks_, {}};
  std::vector<Operand> inputs = {whole, values};
  for (const Choice& choice : choices_) select.chosen.push_back(choice.axis), inputs.emplace_back(choice.positions);
  if (shape_.numel() > 0)
    tapped({select, inputs, mode == IndexMode::read ? &dense : &indexed}, [&] { run(mode, dense, indexed); });
}

void Selection::run(IndexMode mode, const TensorImpl& dense, const TensorImpl& indexed) const {
  if (is_tapped()) return run_tapped(mode, dense, indexed);
  if (mode == IndexMode::add && add_widely(dense, indexed)) return;
  Indexed job{op_, mode, Loop(indexed.device, shape_), {}};
  if (job.loop.numel == 0) return;
  dense.add_to(job.loop);
  job.loop.add_line(indexed.address(), indexed.dtype);
  LoopOperand& places = job.loop.operands[1];
  for (int axis = 0; axis < shape_.size(); ++axis) {
    places.strides[axis] = walks_[axis] < 0 ? 0 : indexed.strides[static_cast<int>(walks_[axis])];
  }
  for (const Choice& choice : choices_) {
    job.axes[job.loop.count - 2] = {indexed.shape[choice.axis], indexed.strides[choice.axis], choice.axis};
    impl(choice.positions).add_to(job.loop);
  }
  job.loop.simplify();
  submit(job);
}

Tensor Selection::read(const Tensor& indexed) const {
  Tensor result = allocate(shape_, impl(indexed).dtype, impl(indexed).device);
  run(IndexMode::read, impl(result), impl(indexed));
  if (wants_grad(indexed)) {
    record(op_, result, {indexed}, Differentiable{[kept = Kept(*this)](Backward& pass) {
             const Selection& selection = kept.unpack(pass);
             const auto add = [&](const Tensor& total, bool /*has_values*/) {
               selection.run(IndexMode::add, impl(pass.grad()), impl(total));
             };
             if (!pass.creates_graph()) return pass.add_to_part(0, add);
             pass.add_to_part(0, add, [kept](Backward& later, const Tensor& x) { return kept.unpack(later).read(x); });
           }});
  }
  return result;
}

void Selection::record_write(IndexMode mode, const Tensor& target, const Layout& part, const Tensor& values) const {
  record(op_, target, {target, values}, Differentiable{[mode, part, kept = Kept(*this)](Backward& pass) {
           const Selection& selection = kept.unpack(pass);
           if (pass.creates_graph()) {
             if (pass.needs(1)) pass.give(1, selection.read(take_part(selection.op_, pass.grad(), part)));
             if (mode == IndexMode::add) return pass.give(0, pass.grad());
             const Tensor is_left = ones_like(pass.grad(), {.dtype = DType::boolean});
             selection.run(mode, impl(zeros({}, is_left.options())), impl(part.on(impl(is_left))));
             return pass.give(0, where(is_left, pass.grad(), 0));
           }
           // One gradient is handed down a whole chain of writes.
           const Tensor rest = exclusive(pass.grad()), places = part.on(impl(rest));
           if (pass.needs(1)) pass.give(1, selection.read(places));
           if (!pass.needs(0)) return;
           if (mode == IndexMode::write) selection.run(mode, impl(zeros({}, rest.options())), impl(places));
           pass.hand_over(0, rest);
         }});
}

}  // namespace sheaf::detail
