#include "nn/modules/positive_scale.h"

#include <charconv>
#include <cmath>
#include <map>
#include <mutex>

#include "core/base/suggest.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/fused/fused.h"
#include "sheaf/nn/extractor.h"
#include "sheaf/ops.h"

namespace sheaf {
namespace detail {
namespace {

constexpr std::string_view biased = "biased_softplus";
constexpr std::pair<std::string_view, ScaleMapping> plain_mappings[] = {{"softplus", ScaleMapping::softplus},
                                                                        {"exp", ScaleMapping::exp},
                                                                        {"expln", ScaleMapping::expln},
                                                                        {"relu", ScaleMapping::relu},
                                                                        {"none", ScaleMapping::identity}};

struct CustomMappings {
  static CustomMappings& instance() {
    static auto& mappings = *new CustomMappings;  // Never destroyed, since a mapping may hold GPU memory.
    return mappings;
  }

  std::mutex mutex;
  std::map<std::string, std::function<Tensor(const Tensor&)>> by_name;
};

/// Reads "biased_softplus[_B[_M]]". `from_chars` does not depend on the locale.
ScaleRule biased_rule(const char* op, const std::string& name, double lower_bound) {
  double numbers[] = {1, 0.01};
  const char *next = name.data() + biased.size(), *end = name.data() + name.size();
  for (double& number : numbers) {
    if (next == end || *next != '_') break;
    const auto [rest, error] = std::from_chars(next + 1, end, number);
    if (error != std::errc{} || !std::isfinite(number)) break;
    next = rest;
  }
  if (next != end)
    fail(R"({}: "{}" should be biased_softplus_B or biased_softplus_B_M, with numbers such as 1.5)", op, name);
  const auto [at_zero, floor] = numbers;
  if (at_zero <= floor)
    fail(R"({}: in "{}" the bias {} must be above the floor {}; give a lower floor, as in biased_softplus_B_M)", op,
         name, at_zero, floor);
  // The inverse of softplus, in a form that cannot overflow.
  const double bias = at_zero - floor + std::log(-std::expm1(floor - at_zero));
  return {ScaleMapping::softplus, bias, floor, lower_bound};
}

}  // namespace

PositiveScale::PositiveScale(const char* op, const std::string& mapping, double lower_bound)
    : name_(mapping), rule_{ScaleMapping::identity, 0, 0, lower_bound} {
  if (std::isnan(lower_bound)) fail("{}: scale_lb is NaN", op);
  if (mapping.starts_with(biased)) {
    rule_ = biased_rule(op, mapping, lower_bound);
    return;
  }
  std::vector<std::string> known = {"biased_softplus_B", "biased_softplus_B_M"};
  for (const auto& [name, kind] : plain_mappings) {
    known.emplace_back(name);
    rule_.mapping = kind;
    if (name == mapping) return;
  }
  CustomMappings& customs = CustomMappings::instance();
  const std::lock_guard lock(customs.mutex);
  for (const auto& [name, function] : customs.by_name) {
    known.push_back(name);
    if (name == mapping) custom_ = function;
  }
  if (!custom_)
    fail(R"({}: there is no scale mapping "{}"{}; there are {})", op, mapping, suggestion(mapping, known),
         quoted_list(known));
}

Tensor PositiveScale::composed(const Tensor& raw) const {
  return custom_ ? clamp_min(custom_(raw), rule_.lower_bound) : composed_scale(raw, rule_);
}

std::tuple<Tensor, Tensor> PositiveScale::extract(const Tensor& x) const {
  constexpr const char* op = "NormalParamExtractor";
  const TensorImpl& in = impl(x);
  require_floating_point(op, in.dtype);
  if (in.rank() == 0) fail("{}: needs an axis to split, got a scalar", op);
  if (!custom_) return is_autocasting() ? extract_normal_params(raised(x), rule_) : extract_normal_params(x, rule_);
  const std::int64_t scales = in.shape.back() / 2;
  const auto halves = split_with_sizes(x, {in.shape.back() - scales, scales}, -1);
  return {halves[0], composed(halves[1])};
}

std::string PositiveScale::describe() const { return fmt::format("{}, scale_lb={}", name_, rule_.lower_bound); }

}  // namespace detail

void nn::add_custom_mapping(const std::string& name, std::function<Tensor(const Tensor&)> mapping) {
  using namespace detail;
  const bool is_built_in =
      name.starts_with(biased) || std::any_of(std::begin(plain_mappings), std::end(plain_mappings),
                                              [&](const auto& plain) { return plain.first == name; });
  if (is_built_in) fail(R"(add_custom_mapping: "{}" is built in; choose another name)", name);
  if (!mapping) fail(R"(add_custom_mapping: the function for "{}" is empty)", name);
  CustomMappings& customs = CustomMappings::instance();
  const std::lock_guard lock(customs.mutex);
  customs.by_name[name] = std::move(mapping);
}

}  // namespace sheaf
