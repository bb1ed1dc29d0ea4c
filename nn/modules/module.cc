#include "sheaf/nn/module.h"

#include <cxxabi.h>
#include <fmt/ranges.h>

#include <atomic>
#include <ostream>
#include <unordered_map>
#include <unordered_set>

#include "core/autograd/node.h"
#include "core/base/suggest.h"
#include "core/ops/checks.h"
#include "core/tensordict/tree.h"
#include "nn/modules/module_scope.h"
#include "nn/modules/walk.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;
using nn::Module;

struct Module::Shared {
  std::atomic<bool> is_training = true;
};

struct detail::ModuleAccess {
  static void set_training(const Module& module, bool is_training) { module.shared_->is_training = is_training; }

  static bool are_copies(const Module& a, const Module& b) { return a.shared_ == b.shared_; }
  static void own_flag(Module& module) {
    const bool is_training = module.is_training();
    module.shared_ = std::make_shared<Module::Shared>();
    set_training(module, is_training);
  }
};

namespace {

/// Goes through a module and all below it, and keeps the dotted name of where it is.
class Walk final : public nn::Members {
 public:
  void run(const Module& root) { visit("", const_cast<Module&>(root)); }
  bool is_cloning() const override { return purpose == Purpose::cloning; }
  bool is_converting() const override { return purpose == Purpose::converting; }

  enum class Purpose : std::uint8_t { looking, cloning, converting } purpose = Purpose::looking;
  std::function<void(const std::string& name, Tensor& tensor, bool is_parameter)> on_tensor;
  std::function<void(std::string_view own_name, Module& module)> on_module;
  /// In `on_module`, it ends with a dot unless it is empty.
  std::string path;
  /// How many named modules lead from the root to here.
  int level = 0;

 private:
  void visit(std::string_view name, Tensor& tensor, bool is_parameter) override {
    const std::size_t length = path.size();
    if (on_tensor) on_tensor(path.append(name), tensor, is_parameter);
    path.resize(length);
  }

  void visit(std::string_view name, Module& child) override {
    if (++depth_ > 4 * max_depth) fail("members: modules nest more than {} deep; does one name itself?", 4 * max_depth);
    const std::size_t length = path.size();
    const int step = name.empty() ? 0 : 1;
    if (step != 0) path.append(name).push_back('.');
    level += step;
    if (on_module) on_module(name, child);
    child.members(*this);
    level -= step;
    path.resize(length);
    --depth_;
  }

  int depth_ = 0;
};

/// Each tensor once, under its first name.
std::vector<Item> distinct(const Module& module, bool wants_parameters, bool wants_buffers,
                           Walk::Purpose purpose = {}) {
  std::vector<Item> found;
  std::unordered_set<const TensorImpl*> seen;
  Walk walk;
  walk.purpose = purpose;
  walk.on_tensor = [&](const std::string& name, const Tensor& tensor, bool is_parameter) {
    if ((is_parameter ? wants_parameters : wants_buffers) && seen.insert(&impl(tensor)).second)
      found.push_back({name, tensor});
  };
  walk.run(module);
  return found;
}

std::vector<Tensor> tensors_of(const std::vector<Item>& items) {
  std::vector<Tensor> tensors;
  tensors.reserve(items.size());
  for (const Item& item : items) tensors.push_back(item.value);
  return tensors;
}

void add_named(TensorDict& td, const std::string& name, const Tensor& tensor) {
  if (td.contains(name)) fail(R"(members: the name "{}" is used twice)", name);
  td.set(name, tensor);
}

/// Converts everything before it re-points anything, so that running out of memory leaves the module whole.
void convert_in_place(const std::vector<Tensor>& tensors, const std::function<Tensor(const Tensor&)>& convert) {
  const NoGrad no_grad;
  std::vector<Tensor> values, grads;
  for (const Tensor& tensor : tensors) {
    values.push_back(convert(tensor));
    grads.push_back(tensor.grad().defined() ? convert(tensor.grad()) : Tensor());
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (values[i].is_same(tensors[i])) continue;
    TensorImpl& tensor = impl(tensors[i]);
    repoint(tensor, impl(values[i]));
    if (tensor.leaf) tensor.leaf->buffer = grads[i];
  }
}

}  // namespace

void detail::walk_tensors(const Module& module,
                          const std::function<void(const std::string&, const Tensor&, bool)>& visit) {
  Walk walk;
  walk.on_tensor = std::cref(visit);
  walk.run(module);
}

void detail::walk_modules(const Module& module, const std::function<void(const Module&)>& visit) {
  Walk walk;
  walk.on_module = [&](std::string_view /*name*/, const Module& part) { visit(part); };
  walk.run(module);
}

// Modules are plain values that know no parent, so a path has to be searched for.
void ModuleScope::enter(const Module& module) {
  std::optional<std::string> found;
  Walk search;
  search.on_module = [&](std::string_view /*name*/, const Module& candidate) {
    if (&candidate == &module || (!found && ModuleAccess::are_copies(candidate, module)))
      found = search.path.substr(0, search.path.size() - 1);
  };
  Site& site = thread_context.site;
  if (site.root != nullptr) search.run(*static_cast<const Module*>(site.root));
  if (found && found->empty() && site.module != nullptr) return;
  std::string name = module.describe();
  if (found && !found->empty()) name = fmt::format(R"("{}" ({}))", *found, name);
  // A module that its caller does not list starts paths of its own, and all below it say so.
  const std::string_view caller = site.module != nullptr ? site.module : "", called_by = ", called by ";
  if (!found && !caller.empty()) name.append(called_by).append(caller);
  if (found) name += caller.substr(std::min(caller.find(called_by), caller.size()));
  outer_ = site;
  site.module = interned(name);
  if (!found) site.root = &module;
}

void detail::make_independent(Module& copy, const Module& original) {
  if (typeid(copy) != typeid(original))
    fail("clone: {} is seen through a base class; clone it as its own type", original.describe());
  std::unordered_set<const void*> originals;
  Walk walk;
  walk.on_module = [&](std::string_view /*name*/, Module& module) { originals.insert(&module); };
  walk.on_tensor = [&](const std::string& /*name*/, Tensor& x, bool /*is_parameter*/) { originals.insert(&x); };
  walk.run(original);

  const auto require_own = [&](const void* member, std::string_view name) {
    if (originals.contains(member))
      fail(R"(clone: "{}" is held by pointer or reference, so the copy would share it; hold it by value)", name);
  };
  // Each keeps its source too, so that no address is used again.
  std::unordered_map<const TensorImpl*, std::pair<Tensor, Tensor>> copies;
  walk.purpose = Walk::Purpose::cloning;
  walk.on_module = [&](std::string_view name, Module& module) {
    require_own(&module, name);
    ModuleAccess::own_flag(module);
  };
  walk.on_tensor = [&](const std::string& name, Tensor& tensor, bool /*is_parameter*/) {
    require_own(&tensor, name);
    auto& pair = copies[&impl(tensor)];
    if (!pair.second.defined()) pair = {tensor, clone(detach(tensor)).requires_grad_(tensor.requires_grad())};
    tensor = pair.second;
  };
  walk.run(copy);
}

namespace nn {

Parameter::Parameter(const Tensor& values, bool requires_grad)
    : Tensor(values.detach().requires_grad_(requires_grad)) {}

Module::Module() : shared_(std::make_shared<Shared>()) {}

Module::~Module() = default;

std::string Module::describe() const {
  const char* mangled = typeid(*this).name();
  const std::unique_ptr<char, decltype(&std::free)> full(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr),
                                                         &std::free);
  std::string_view name = full ? full.get() : mangled;
  name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.rfind(':') + 1));
}

std::vector<Tensor> Module::parameters() const { return tensors_of(distinct(*this, true, false)); }

std::vector<Tensor> Module::buffers() const { return tensors_of(distinct(*this, false, true)); }

TensorDict Module::named_parameters() const {
  TensorDict named;
  for (const Item& item : distinct(*this, true, false)) add_named(named, item.key, item.value);
  return named;
}

TensorDict Module::state_dict() const {
  TensorDict state;
  walk_tensors(*this, [&](const std::string& name, const Tensor& tensor, bool /*is_parameter*/) {
    add_named(state, name, detach(tensor));
  });
  return state;
}

void Module::to(Device device) const {
  convert_in_place(tensors_of(distinct(*this, true, true)), [&](const Tensor& x) { return x.to(device); });
}

void Module::to(DType dtype) const {
  if (!is_floating_point(dtype)) fail("to: a module converts between floating-point types, got {}", dtype);
  convert_in_place(tensors_of(distinct(*this, true, true, Walk::Purpose::converting)),
                   [&](const Tensor& x) { return is_floating_point(x.dtype()) ? x.to(dtype) : x; });
}

void Module::requires_grad_(bool requires_grad) const {
  walk_tensors(*this, [&](const std::string& /*name*/, const Tensor& tensor, bool is_parameter) {
    if (is_parameter && is_floating_point(tensor.dtype())) tensor.requires_grad_(requires_grad);
  });
}

void Module::zero_grad() const {
  walk_tensors(*this,
               [](const std::string& /*name*/, const Tensor& tensor, bool /*is_parameter*/) { tensor.set_grad({}); });
}

void Module::train(bool is_training) const {
  Walk walk;
  walk.on_module = [&](std::string_view /*name*/, Module& module) { ModuleAccess::set_training(module, is_training); };
  walk.run(*this);
}

bool Module::is_training() const {
  if (first_observer() != nullptr)
    notify(&Observer::on_flag, std::shared_ptr<const std::atomic<bool>>(shared_, &shared_->is_training));
  return shared_->is_training.load(std::memory_order_relaxed);
}

std::vector<Tensor> unnamed_leaves(const Module& module, const Tensor& loss) {
  if (!loss.requires_grad())
    fail("unnamed_leaves: the loss does not require a gradient: no input did, or it was computed under NoGrad");
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& tensor : tensors_of(distinct(module, true, true))) seen.insert(&impl(tensor));
  std::vector<Tensor> leaves;
  const auto add = [&](const Tensor& x) {
    if (x.defined() && x.is_leaf() && seen.insert(&impl(x)).second) leaves.push_back(x);
  };
  add(loss);
  for (const Node* node : with_ancestors({impl(loss).grad_fn.get()})) {
    for (const Edge& edge : node->inputs) add(edge.leaf);
  }
  return leaves;
}

std::string to_string(const Module& module) {
  std::vector<std::string> lines = {module.describe()};
  // For the module at each level: its line, and the length of its path.
  std::unordered_map<int, std::pair<std::size_t, std::size_t>> owners = {{0, {0, 0}}};
  std::unordered_map<const TensorImpl*, std::string> first_names;
  Walk walk;
  walk.on_module = [&](std::string_view name, Module& child) {
    if (name.empty()) return;
    owners[walk.level] = {lines.size(), walk.path.size()};
    lines.push_back(fmt::format("{:{}}{}: {}", "", 2 * walk.level, name, child.describe()));
  };
  walk.on_tensor = [&](const std::string& name, Tensor& tensor, bool /*is_parameter*/) {
    const auto [first, is_new] = first_names.emplace(&impl(tensor), name);
    const auto [line, length] = owners[walk.level];
    if (!is_new) lines[line] += fmt::format(", {} tied to {}", name.substr(length), first->second);
  };
  walk.run(module);
  std::int64_t count = 0;
  for (const Tensor& parameter : module.parameters()) count += parameter.numel();
  return fmt::format("{}\n{} parameters", fmt::join(lines, "\n"), count);
}

std::ostream& operator<<(std::ostream& out, const Module& module) { return out << to_string(module); }

}  // namespace nn
}  // namespace sheaf
