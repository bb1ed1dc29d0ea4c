// PyTorch has a list "param_groups" of each group's options, whose "params" number its parameters. What a parameter has
// gathered is in "state", under that number.

#include "nn/optim/pytorch_state.h"

#include "core/base/fail.h"
#include "core/value/access.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// An option that is to be captured in a graph is a tensor there.
Value plain_option(const Value& value) {
  if (value.is<Tensor>()) return value.item<double>();
  if (sequence_of(value) == nullptr) return value;
  List numbers;
  for (const Value& element : *sequence_of(value)) numbers.push_back(plain_option(element));
  return numbers;
}

/// A state that we would carry on by another rule is refused.
void check_rule(const TensorDict& options, const ParameterGroup& group, std::size_t number) {
  const std::string_view name = group.name;
  for (const char* flag : {"amsgrad", "maximize"}) {
    if (options.get(flag, false) == true)
      fail("load_state_dict: group {} has {}, which our {} lacks", number, flag, name);
  }
  const Value is_decoupled = options.get("decoupled_weight_decay", none);
  if (is_decoupled == (name == "Adam") && plain_option(options.get("weight_decay")).as<double>() != 0)
    fail("load_state_dict: group {} is {}, but the state is of {}", number, name, name == "Adam" ? "AdamW" : "Adam");
  Keys needed;
  for (const Item& option : group.options()) needed.emplace_back(option.key);
  // RAdam, NAdam and Adamax have all of Adam's other options.
  if (name.starts_with("Adam")) needed.emplace_back("amsgrad");
  for (const Key& key : needed) {
    if (!options.contains(key))
      fail(R"(load_state_dict: group {} is {}, but the state has no "{}", so it is of another algorithm)", number, name,
           key.path());
  }
}

}  // namespace

TensorDict from_pytorch(const TensorDict& state, std::span<const std::unique_ptr<ParameterGroup>> groups) {
  const auto saved = state.get("param_groups").as<std::vector<TensorDict>>();
  if (saved.size() != groups.size())
    fail("load_state_dict: the optimizer has {} groups but the state has {}", groups.size(), saved.size());
  TensorDict result;
  for (std::size_t g = 0; g < saved.size(); ++g) {
    check_rule(saved[g], *groups[g], g);
    const auto numbers = saved[g].get("params").as<std::vector<std::int64_t>>();
    TensorDict own = {
        {"algorithm", groups[g]->name}, {"parameters", numbers.size()}, {"lr", plain_option(saved[g].get("lr"))}};
    for (const Item& option : groups[g]->options()) own.set(option.key, plain_option(saved[g].get(option.key)));
    for (std::size_t p = 0; p < numbers.size(); ++p) {
      for (const auto& [field, value] :
           state.get(fmt::format("state/{}", numbers[p]), TensorDict()).as<TensorDict>().items()) {
        if (value.is_none()) continue;
        own.set(fmt::format("{}/{}", p, field), is_number(value) ? scalar(value.as<double>()) : value.as<Tensor>());
      }
    }
    result.set(std::to_string(g), own);
  }
  return result;
}

}  // namespace sheaf::detail
