#include "nn/onnx/load/node_call.h"

#include "core/value/access.h"
#include "nn/onnx/unobserved.h"

namespace sheaf::detail {

// A node asks for the same things at every run, so only its first changes a KnownValue.
const Tensor& NodeCall::operator[](int input) const {
  if (!has(input)) fail("it lacks its input {}", input);
  KnownValue* known = inputs_[input].known;
  if (known == nullptr) return *inputs_[input].tensor;
  if (known->on_host.device() == device) return known->on_host;
  if (!known->on_device.defined()) {
    const Unobserved unobserved;
    // What is broadcast stays so.
    Tensor distinct = known->on_host;
    for (int axis = 0; axis < distinct.dim(); ++axis) {
      if (distinct.strides()[axis] == 0) distinct = slice(distinct, axis, {0, 1});
    }
    known->on_device = expand(to(distinct, device), known->on_host.shape());
  }
  return known->on_device;
}

PoolVector<Tensor> NodeCall::all() const {
  PoolVector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (int i = 0; i < count(); ++i) inputs.push_back((*this)[i]);
  return inputs;
}

template <class T>
PoolVector<T> NodeCall::on_host(int input, std::optional<std::vector<T>> KnownValue::*kept) const {
  if (!has(input)) return {};
  const auto copied = [](const std::vector<T>& values) { return PoolVector<T>(values.begin(), values.end()); };
  KnownValue* known = inputs_[input].known;
  if (known == nullptr) {
    if (first_run_ != nullptr) first_run_->has_read_data = true;
    return copied((*this)[input].to_vector<T>());
  }
  if (!(known->*kept)) {
    const Unobserved unobserved;
    known->*kept = known->on_host.to_vector<T>();
  }
  return copied(*(known->*kept));
}

template <class T>
static T only_number(const PoolVector<T>& values, int input) {
  if (values.size() != 1) fail("its input {} must be one number, got {}", input, values.size());
  return values[0];
}

IntegerList NodeCall::integers(int input) const { return on_host(input, &KnownValue::integers); }
PoolVector<double> NodeCall::reals(int input) const { return on_host(input, &KnownValue::reals); }
std::int64_t NodeCall::integer(int input) const { return only_number(integers(input), input); }
double NodeCall::real(int input) const { return only_number(reals(input), input); }

const Value* NodeCall::attribute(std::string_view name) const {
  if (first_run_ != nullptr) first_run_->attributes_read.insert(name);
  return node.attributes.find(name);
}

std::int64_t NodeCall::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  if (const Value* value = attribute(name)) return value->as<std::int64_t>();
  if (!fallback) fail(R"(it lacks its attribute "{}")", name);
  return *fallback;
}

double NodeCall::real(std::string_view name, double fallback) const {
  const Value* value = attribute(name);
  return value != nullptr ? value->as<double>() : fallback;
}

std::string_view NodeCall::text(std::string_view name, std::string_view fallback) const {
  const Value* value = attribute(name);
  if (value != nullptr && !value->is<std::string>()) fail(R"(its attribute "{}" is not a string)", name);
  return value != nullptr ? *value->get_if<std::string>() : fallback;
}

IntegerList NodeCall::integers(std::string_view name) const {
  const Value* value = attribute(name);
  return value != nullptr ? value->as<IntegerList>() : IntegerList();
}

}  // namespace sheaf::detail
