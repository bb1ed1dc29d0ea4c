#include <algorithm>
#include <set>

#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "core/ops/map.h"
#include "nn/optim/group.h"
#include "sheaf/ops.h"

namespace sheaf::optim {

using namespace detail;

namespace {

class CustomGroup : public ParameterGroup {
 public:
  /// `options` has all of the algorithm's.
  CustomGroup(std::shared_ptr<const Algorithm> algorithm, const Parameters& parameters, Dict options)
      : ParameterGroup(interned(algorithm->name), parameters, options["lr"].as<double>(), {}),
        algorithm_(std::move(algorithm)),
        options_(std::move(options)) {
    options_.erase("lr");
    for (const std::string& field : algorithm_->state) fields.push_back({field.c_str(), false});
    fields.push_back({"step", true});
  }

  Dict options() const override { return options_; }

  std::unique_ptr<ParameterGroup> with_options(const Parameters& parameters, const Value& saved) const override {
    Dict loaded;
    for (const Item& option : algorithm_->defaults) loaded.set(option.key, saved[option.key]);
    return std::make_unique<CustomGroup>(algorithm_, parameters, loaded);
  }

  void step() override {
    for (Slot& slot : slots) {
      const Tensor grad = slot.parameter.grad();
      if (!grad.defined()) continue;
      prepare(slot);
      const std::vector<Tensor> state(slot.state.begin(), slot.state.end() - 1);
      algorithm_->update(
          {slot.parameter, widened(grad), state, on(grad.device()).lr, slot.state.back() += 1, options_});
    }
  }

 private:
  std::shared_ptr<const Algorithm> algorithm_;
  Dict options_;
};

/// The names become keys of the saved state, beside the optimizer's own.
Algorithm checked(Algorithm algorithm) {
  const std::string& name = algorithm.name;
  if (name.empty() || !algorithm.update) fail(R"(Custom: the algorithm "{}" needs a name and an update)", name);
  if (!algorithm.defaults.contains("lr")) fail(R"({}: the defaults need an "lr")", name);
  const auto check = [&](const std::string& key, std::set<std::string>& taken) {
    const bool is_plain =
        key.find('/') == std::string::npos && key.find_first_not_of("0123456789") != std::string::npos;
    if (!is_plain || !taken.insert(key).second)
      fail(R"({}: the name "{}" is taken, is a number or has a slash; choose another)", name, key);
  };
  std::set<std::string> options = {"algorithm", "parameters", "names"}, fields = {"step"};
  for (const Item& option : algorithm.defaults) check(option.key, options);
  for (const std::string& field : algorithm.state) check(field, fields);
  return algorithm;
}

}  // namespace

Custom::Custom(Algorithm algorithm, const Parameters& parameters, const Dict& options)
    : algorithm_(std::make_shared<const Algorithm>(checked(std::move(algorithm)))) {
  add_param_group(parameters, options);
}

void Custom::add_param_group(const Parameters& parameters, const Dict& options) {
  Dict all = algorithm_->defaults;
  std::vector<std::string> known;
  for (const Item& option : all) known.push_back(option.key);
  for (const auto& [key, value] : options) {
    if (!all.contains(key))
      fail(R"({}: has no option "{}"{}; it has {})", algorithm_->name, key, suggestion(key, known), quoted_list(known));
    all.set(key, value);
  }
  add(std::make_unique<CustomGroup>(algorithm_, parameters, all));
}

}  // namespace sheaf::optim
