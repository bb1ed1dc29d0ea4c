#include "nn/onnx/load/batches.h"

#include <algorithm>

#include "nn/onnx/unobserved.h"
#include "sheaf/random.h"

namespace sheaf::detail {

namespace {

[[noreturn]] void refuse_shape(const OnnxPort& port, const Shape& given) {
  fail(R"(OnnxModule: "{}" has shape {}, but the file declares {}; only the batch may differ, and alike in all inputs)",
       port.name, given, to_string(port));
}

bool agree(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.numel() == 0) return a.shape() == b.shape();
  const Tensor wide = to(b, DType::f64), is_same = a == wide;
  return all(is_same | (abs(a - wide) <= 1e-5 * max(where(isfinite(wide), abs(wide), 0)))).item<bool>();
}

}  // namespace

std::optional<OtherBatch> OtherBatch::of(const OnnxGraph& graph, const TensorList& inputs) {
  std::optional<OtherBatch> other;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const OnnxPort& port = graph.inputs[i];
    const Shape given = inputs[i].shape();
    if (!port.shape || *port.shape == given) continue;
    const bool lacks_axis = given.size() == port.shape->size() + 1;
    const Shape declared = lacks_axis ? with_axis(*port.shape, 0, 1) : *port.shape;
    int axis = lacks_axis ? 0 : -1;
    bool fits = declared.size() == given.size();
    for (int own = lacks_axis ? 1 : 0; fits && own < given.size(); ++own) {
      if (declared[own] < 0 || declared[own] == given[own]) continue;
      // A recurrent state has its batch second. Any other size that differs is a mistake, as is one beside a free axis.
      fits = axis < 0 && declared[own] > 0 && (own == 0 || declared[0] >= 0) &&
             (own == 0 ? given.size() > 1 || declared[0] == 1 : own == 1 && given.size() == 3 && inputs.size() > 1);
      axis = own;
    }
    if (fits && axis < 0) continue;
    if (!fits || given[axis] == 0 ||
        (other &&
         (other->given_ != given[axis] || other->declared_ != declared[axis] || other->file_lacks_axis_ != lacks_axis)))
      refuse_shape(port, given);
    if (!other) other.emplace().axes_.assign(inputs.size(), -1);
    other->axes_[i] = axis, other->given_ = given[axis], other->declared_ = declared[axis],
    other->file_lacks_axis_ = lacks_axis;
  }
  if (!other) return other;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Shape>& declared = graph.inputs[i].shape;
    for (int axis = 0; declared && other->axes_[i] < 0 && axis < declared->size(); ++axis) {
      if ((*declared)[axis] < 0 && inputs[i].size(axis) == other->given_) other->axes_[i] = axis;
    }
  }
  // Otherwise that second axis may well be time.
  const auto second = static_cast<std::size_t>(std::ranges::find(other->axes_, 1) - other->axes_.begin());
  if (second < inputs.size() && std::ranges::count(other->axes_, -1) > 0)
    refuse_shape(graph.inputs[second], inputs[second].shape());
  return other;
}

TensorList OtherBatch::rows_of(const TensorList& inputs, std::int64_t first, std::int64_t count) const {
  TensorList part = inputs;
  for (std::size_t i = 0; i < part.size(); ++i) {
    if (axes_[i] < 0) continue;
    part[i] =
        first + count <= given_
            ? narrow(part[i], axes_[i], first, count)
            : index_select(part[i], axes_[i], arange(first, first + count, {.device = part[i].device()}) % given_);
  }
  return part;
}

TensorList OtherBatch::part_of(const TensorList& inputs, std::int64_t first) const {
  TensorList part = rows_of(inputs, first, declared_);
  for (std::size_t i = 0; file_lacks_axis_ && i < part.size(); ++i)
    part[i] = axes_[i] == 0 ? squeeze(part[i], 0) : part[i];
  return part;
}

int OtherBatch::axis_in(const TensorList& outputs, std::size_t number, const TensorList& part) const {
  if (file_lacks_axis_) return -1;
  // An output is most likely laid out as an input of its shape, or else as one with as many axes. States come in the
  // same order on both sides.
  const Tensor& output = outputs[number];
  for (const bool needs_same_shape : {true, false}) {
    for (std::size_t tried = 0; tried < part.size(); ++tried) {
      const std::size_t i = (number + tried) % part.size();
      const bool is_alike = needs_same_shape ? part[i].shape() == output.shape() : part[i].dim() == output.dim();
      if (axes_[i] >= 0 && is_alike && output.size(axes_[i]) == declared_) return axes_[i];
    }
  }
  const Shape shape = output.shape();
  const auto* found = std::ranges::find(shape, declared_);
  if (found == shape.end() && declared_ > 1)
    fail("OnnxModule: an output of shape {} has no batch axis, so the batch must be the file's, {}", shape, declared_);
  return found != shape.end() ? static_cast<int>(found - shape.begin()) : -1;
}

TensorList OtherBatch::run_in_parts(const TensorList& inputs, const Run& run) const {
  std::vector<std::vector<Tensor>> results;
  TensorList part, outputs;
  for (std::int64_t first = 0; first < given_; first += declared_) {
    outputs = run(part = part_of(inputs, first));
    results.resize(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const int axis = axis_in(outputs, i, part);
    outputs[i] = axis < 0 ? stack(results[i]) : narrow(cat(results[i], axis), axis, 0, given_);
  }
  return outputs;
}

bool OtherBatch::can_run_whole(const GraphPlan::Sources& sources, const TensorList& inputs) const {
  constexpr int parts = 3;
  const Unobserved unobserved;
  OtherBatch trial = *this;
  trial.given_ = parts * declared_;
  TensorList samples = rows_of(inputs, 0, trial.given_), whole, part;
  for (std::uint64_t seed = 0; Tensor & x : samples) {
    if (is_floating_point(x.dtype())) x = rand_like(x, {.generator = Generator(++seed, x.device())});
  }
  try {
    const GraphPlan for_all(sources, samples, whole);
    for (std::int64_t number = 0; number < parts; ++number) {
      const GraphPlan for_part(sources, trial.part_of(samples, number * declared_), part);
      if (!for_all.is_multiple_of(for_part, parts, axes_)) return false;
      for (std::size_t i = 0; i < whole.size(); ++i) {
        Tensor own = whole[i].dim() > part[i].dim() ? whole[i][number] : whole[i];
        for (int axis = 0; axis < own.dim(); ++axis) {
          const std::int64_t size = part[i].size(axis);
          if (own.size(axis) != size) own = narrow(own, axis, number * size, size);
        }
        if (!agree(own, part[i])) return false;
      }
    }
    return true;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace sheaf::detail
