#include "nn/onnx/save/merge.h"

#include <cmath>
#include <unordered_set>

#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

using Stroke = Sketch::Stroke;

class Merger {
 public:
  explicit Merger(std::span<const TracedGraph> traces)
      : traces_(traces), strokes_(traces[0].sketch->strokes), names_(strokes_.size()) {}

  OnnxGraph run() {
    for (std::size_t i = 0; i < traces_[0].inputs.size(); ++i) {
      graph_.inputs.push_back(port_of(&TracedGraph::inputs, i));
      names_[traces_[0].inputs[i].wire.number] = graph_.inputs.back().name;
    }
    for (std::size_t i = 0; i < traces_[0].outputs.size(); ++i)
      graph_.outputs.push_back(port_of(&TracedGraph::outputs, i));

    std::vector<bool> is_needed(strokes_.size()), is_fixed(strokes_.size());
    for (const auto& output : traces_[0].outputs) is_needed[output.wire.number] = true;
    for (std::size_t i = strokes_.size(); i-- > 0;) {
      if (!is_needed[i] || (is_fixed[i] = is_the_same_in_all(i))) continue;
      for (const std::size_t input : strokes_[i].inputs) is_needed[input] = true;
    }
    for (std::size_t i = 0; i < strokes_.size(); ++i) {
      if (is_needed[i] && is_fixed[i])
        names_[i] = add_constant(to(strokes_[i].value.cpu(), strokes_[i].dtype), strokes_[i].name);
      if (is_needed[i] && !is_fixed[i] && !strokes_[i].obstacle.empty()) fail("{}", strokes_[i].obstacle);
      if (is_needed[i] && !is_fixed[i] && !strokes_[i].op.empty()) add_stroke(i);
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const auto& output = traces_[0].outputs[i];
      const bool is_widened = output.wire.dtype != output.dtype;
      graph_.nodes.push_back({is_widened ? "Cast" : "Identity",
                              {name_of_input(output.wire.number)},
                              {graph_.outputs[i].name},
                              is_widened ? cast_to(output.dtype) : Dict()});
    }
    return std::move(graph_);
  }

 private:
  static const StoredType& stored(DType dtype) { return stored_types()[static_cast<std::size_t>(dtype)]; }
  static Dict cast_to(DType dtype) { return {{"to", stored(dtype).onnx_code}}; }

  const Tensor& value_in(std::size_t trace, std::size_t stroke) const {
    return traces_[trace].sketch->strokes[stroke].value;
  }

  bool is_the_same_in_all(std::size_t stroke) const {
    const Tensor& first = value_in(0, stroke);
    for (std::size_t trace = 1; first.defined() && trace < traces_.size(); ++trace) {
      const Tensor& other = value_in(trace, stroke);
      if (other.shape() != first.shape() || !all((other == first) | (isnan(other) & isnan(first))).item<bool>())
        return false;
    }
    return first.defined();
  }

  /// No two values may have one name, and a recurrent state has the same key going in and coming out.
  std::string claim(std::string name, const char* suffix = "_") {
    while (!taken_.insert(name).second) name += suffix;
    return name;
  }

  OnnxPort port_of(std::vector<TracedGraph::Port> TracedGraph::*ports, std::size_t i) {
    const TracedGraph::Port& first = (traces_[0].*ports)[i];
    OnnxPort port = {claim(first.name, "_out"), &stored(first.dtype), first.shape};
    for (int axis = 0; axis < first.shape.size(); ++axis) {
      if ((traces_.back().*ports)[i].shape[axis] == first.shape[axis]) continue;
      (*port.shape)[axis] = -1;
      if (first.shape[axis] == traces_[0].batch) port.axis_names[axis] = "batch";
    }
    return port;
  }

  std::string add_constant(const Tensor& value, const std::string& name = {}) {
    // Small ones repeat, and most are sizes.
    std::string key;
    if (name.empty() && value.numel() <= max_rank) {
      const Tensor packed = contiguous(value);
      key = fmt::format("{}{}", value.dtype(), value.shape());
      key.append(static_cast<const char*>(lend(impl(packed), Use::read)),
                 static_cast<std::size_t>(impl(packed).bytes()));
      if (small_constants_.contains(key)) return small_constants_[key];
    }
    std::string own = claim(name.empty() ? fmt::format("constant_{}", graph_.initializers.size()) : name);
    graph_.initializers.set(own, value);
    return small_constants_[key] = own;
  }

  std::string add_node(const std::string& op, std::vector<std::string> inputs, Dict attributes = {}) {
    std::string name = claim(fmt::format("{}_{}", op, graph_.nodes.size()));
    graph_.nodes.push_back({op, std::move(inputs), {name}, std::move(attributes)});
    // We want only its positions.
    if (op == "TopK") graph_.nodes.back().outputs = {claim(name + "_values"), name};
    return name;
  }

  void add_stroke(std::size_t i) {
    const Stroke& stroke = strokes_[i];
    std::vector<std::string> inputs;
    for (const std::size_t input : stroke.inputs)
      inputs.push_back(name_of_input(input, stroke.op == "Reshape" && inputs.size() == 1));
    names_[i] = add_node(stroke.op, inputs, stroke.attributes);
  }

  /// What has no name by now is a constant that differs between the traces.
  std::string name_of_input(std::size_t i, bool is_new_shape = false) {
    if (!names_[i].empty()) return names_[i];
    const auto at = [&](std::size_t trace) { return to(value_in(trace, i), Device(), DType::f64); };
    const auto batch = [&](std::size_t trace) { return static_cast<double>(traces_[trace].batch); };
    if (at(0).shape() == at(1).shape() && at(0).shape() == at(2).shape()) {
      const Tensor slope = (at(1) - at(0)) / (batch(1) - batch(0)), start = at(0) - slope * batch(0);
      if (is_new_shape && sum((slope != 0) | (at(2) != at(0))).item<int>() == 1)
        return add_constant(to(where(slope != 0, -1, at(0)), DType::i64));
      if (equal(slope, round(slope)) && equal(start, round(start)) && equal(start + slope * batch(2), at(2))) {
        std::string sizes = add_node("Mul", {batch_name(), add_constant(to(slope, DType::i64))});
        if (any(start != 0).item<bool>()) sizes = add_node("Add", {sizes, add_constant(to(start, DType::i64))});
        return names_[i] =
                   strokes_[i].dtype == DType::i64 ? sizes : add_node("Cast", {sizes}, cast_to(strokes_[i].dtype));
      }
    }
    fail(
        "the module makes a constant from the batch size, in a way that cannot be followed: {} at a batch of {}, and "
        "{} at {}; "
        "give the example an empty batch size to fix all its sizes",
        summary(at(0)), batch(0), summary(at(1)), batch(1));
  }

  static std::string summary(const Tensor& x) {
    return x.numel() == 1 ? fmt::format("{}", x.item<double>()) : fmt::format("a tensor of shape {}", x.shape());
  }

  const std::string& batch_name() {
    if (batch_name_.empty())
      batch_name_ =
          add_node("Gather", {add_node("Shape", {graph_.inputs[0].name}), add_constant(scalar(std::int64_t{0}))});
    return batch_name_;
  }

  std::span<const TracedGraph> traces_;
  const std::vector<Stroke>& strokes_;
  OnnxGraph graph_;
  /// By stroke.
  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;
  std::map<std::string, std::string> small_constants_;
  std::string batch_name_;
};

}  // namespace

bool are_alike(std::span<const TracedGraph> traces) {
  const auto same_stroke = [](const Stroke& a, const Stroke& b) {
    return a.op == b.op && a.inputs == b.inputs && a.dtype == b.dtype && a.name == b.name &&
           a.attributes == b.attributes && a.value.defined() == b.value.defined();
  };
  const auto same_port = [](const TracedGraph::Port& a, const TracedGraph::Port& b) {
    return a.name == b.name && a.wire.number == b.wire.number && a.shape.size() == b.shape.size();
  };
  return std::ranges::all_of(traces, [&](const TracedGraph& other) {
    return std::ranges::equal(traces[0].sketch->strokes, other.sketch->strokes, same_stroke) &&
           std::ranges::equal(traces[0].outputs, other.outputs, same_port);
  });
}

OnnxGraph merge_traces(std::span<const TracedGraph> traces) { return Merger(traces).run(); }

}  // namespace sheaf::detail
