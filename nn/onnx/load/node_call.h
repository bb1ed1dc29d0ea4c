#pragma once

// What the few lines that stand for an ONNX op work with.

#include <set>
#include <span>

#include "core/base/axes.h"
#include "core/files/onnx/model.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

using IntegerList = PoolVector<std::int64_t>;

/// A value that follows from the shapes of the graph's inputs, and so is worked out only once for those.
struct KnownValue {
  Tensor on_host;
  // The forms in which nodes have asked for it.
  Tensor on_device = {};
  std::optional<std::vector<std::int64_t>> integers = {};
  std::optional<std::vector<double>> reals = {};
};

/// At most one is set.
struct NodeInput {
  const Tensor* tensor = nullptr;
  KnownValue* known = nullptr;
};

/// What a node's first run finds out.
struct FirstRun {
  std::set<std::string_view> attributes_read;
  /// A size or a choice has depended on the data.
  bool has_read_data = false;
};

class NodeCall {
 public:
  NodeCall(const OnnxNode& called, std::int64_t version, Device where, std::span<const NodeInput> inputs,
           std::span<Tensor> outputs, FirstRun* first_run)
      : node(called), opset(version), device(where), inputs_(inputs), outputs_(outputs), first_run_(first_run) {}

  // Inputs

  int count() const { return static_cast<int>(inputs_.size()); }
  bool has(int input) const { return input < count() && (inputs_[input].tensor != nullptr || is_known(input)); }
  bool is_known(int input) const { return input < count() && inputs_[input].known != nullptr; }
  /// Throws if it is absent.
  const Tensor& operator[](int input) const;
  Tensor optional(int input) const { return has(input) ? (*this)[input] : Tensor(); }
  PoolVector<Tensor> all() const;
  Shape shape_of(int input) const {
    return is_known(input) ? inputs_[input].known->on_host.shape() : (*this)[input].shape();
  }
  /// These wait for the device, unless the input `is_known`. An absent one has no numbers.
  IntegerList integers(int input) const;
  std::int64_t integer(int input) const;
  PoolVector<double> reals(int input) const;
  double real(int input) const;

  // Attributes

  /// Null if it is absent.
  const Value* attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, double fallback) const;
  std::string_view text(std::string_view name, std::string_view fallback) const;
  IntegerList integers(std::string_view name) const;
  /// For what older opsets have as an attribute, and newer ones as an input.
  IntegerList integers(std::string_view name, int input) const { return has(input) ? integers(input) : integers(name); }
  /// The attribute "axis", as one of the first input's.
  int axis(std::optional<std::int64_t> fallback) const {
    return wrap_dim("axis", integer("axis", fallback), shape_of(0).size());
  }

  // Outputs. The op returns the first.

  int outputs() const { return static_cast<int>(outputs_.size()); }
  bool wants(int output) const { return output < outputs() && !node.outputs[output].empty(); }
  void give(int output, Tensor value) const {
    if (output < outputs()) outputs_[output] = std::move(value);
  }

  const OnnxNode& node;
  std::int64_t opset;
  Device device;

 private:
  template <class T>
  PoolVector<T> on_host(int input, std::optional<std::vector<T>> KnownValue::*kept) const;

  std::span<const NodeInput> inputs_;
  std::span<Tensor> outputs_;
  FirstRun* first_run_;
};

}  // namespace sheaf::detail
