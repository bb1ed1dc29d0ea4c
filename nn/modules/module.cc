#include "sheaf/nn/module.h"

#include <cxxabi.h>

#include <atomic>
#include <ostream>
#include <unordered_map>
#include <unordered_set>

#include "core/autograd/leaf.h"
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
class Walk : public nn::Members {
 public:
  void run(const Module& root) { visit("", const_cast<Module&>(root)); }

 protected:
  ~Walk() = default;
  /// In `on_module`, it ends with a dot unless it is empty.
  const std::string& path() const { return path_; }
  virtual void on_tensor(const std::string& /*name*/, Tensor& /*tensor*/, bool /*is_parameter*/) {}
  /// `level` counts the named modules from the root down to this one.
  virtual void on_module(std::string_view /*own_name*/, Module& /*module*/, int /*level*/) {}

 private:
  void visit(std::string_view name, Tensor& tensor, bool is_parameter) final {
    const std::size_t length = path_.size();
    on_tensor(path_.append(name), tensor, is_parameter);
    path_.resize(length);
  }

  void visit(std::string_view name, Module& child) final {
    if (++depth_ > 4 * max_depth) fail("members: modules nest more than {} deep; does one name itself?", 4 * max_depth);
    const std::size_t length = path_.size();
    const int step = name.empty() ? 0 : 1;
    if (step != 0) path_.append(name).push_back('.');
    level_ += step;
    on_module(name, child, level_);
    child.members(*this);
    level_ -= step;
    path_.resize(length);
    --depth_;
  }

  std::string path_;
  int depth_ = 0, level_ = 0;
};

void walk_modules(const Module& root, const std::function<void(std::string_view, Module&, int)>& visit) {
  struct ModuleWalk final : Walk {
    void on_module(std::string_view name, Module& module, int level) override { (*callback)(name, module, level); }
    const std::function<void(std::string_view, Module&, int)>* callback = nullptr;
  } walk;
  walk.callback = &visit;
  walk.run(root);
}

/// Each tensor once, under its first name.
std::vector<Item> distinct(const Module& module, bool wants_parameters, bool wants_buffers) {
  std::vector<Item> found;
  std::unordered_set<const TensorImpl*> seen;
  walk_tensors(module, [&](const std::string& name, const Tensor& tensor, bool is_parameter) {
    if ((is_parameter ? wants_parameters : wants_buffers) && seen.insert(&impl(tensor)).second)
      found.push_back({name, tensor});
  });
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

/// Each tensor that is to change its type, once.
std::vector<Tensor> convertible(const Module& module) {
  struct Converting final : Walk {
    bool is_converting() const override { return true; }
    void on_tensor(const std::string& /*name*/, Tensor& tensor, bool /*is_parameter*/) override {
      if (is_floating_point(tensor.dtype()) && seen.insert(&impl(tensor)).second) found.push_back(tensor);
    }
    std::unordered_set<const TensorImpl*> seen;
    std::vector<Tensor> found;
  } walk;
  walk.run(module);
  return walk.found;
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

class Cloning final : public Walk {
 public:
  explicit Cloning(const Module& original) {
    walk_modules(original,
                 [&](std::string_view /*name*/, Module& module, int /*level*/) { originals_.insert(&module); });
    walk_tensors(original, [&](const std::string& /*name*/, const Tensor& tensor, bool /*is_parameter*/) {
      originals_.insert(&tensor);
    });
  }

  bool is_cloning() const override { return true; }

 private:
  void require_own(const void* member, std::string_view name) const {
    if (originals_.contains(member))
      fail(R"(clone: "{}" is held by pointer or reference, so the copy would share it; hold it by value)", name);
  }

  void on_tensor(const std::string& name, Tensor& tensor, bool /*is_parameter*/) override {
    require_own(&tensor, name);
    auto& [original, copy] = copies_[&impl(tensor)];
    if (!copy.defined()) {
      original = tensor;  // So that its address is not used again.
      copy = clone(detach(tensor)).requires_grad_(tensor.requires_grad());
    }
    tensor = copy;
  }

  void on_module(std::string_view name, Module& module, int /*level*/) override {
    require_own(&module, name);
    ModuleAccess::own_flag(module);
  }

  std::unordered_set<const void*> originals_;
  std::unordered_map<const TensorImpl*, std::pair<Tensor, Tensor>> copies_;
};

}  // namespace

void detail::walk_tensors(const Module& module,
                          const std::function<void(const std::string&, const Tensor&, bool)>& visit) {
  struct TensorWalk final : Walk {
    void on_tensor(const std::string& name, Tensor& tensor, bool is_parameter) override {
      (*callback)(name, tensor, is_parameter);
    }
    const std::function<void(const std::string&, const Tensor&, bool)>* callback = nullptr;
  } walk;
  walk.callback = &visit;
  walk.run(module);
}

// Modules are plain values that know no parent, so a path has to be searched for.
void ModuleScope::enter(const Module& module) {
  struct Search final : Walk {
    void on_module(std::string_view /*name*/, Module& candidate, int /*level*/) override {
      if (&candidate == wanted || (!found && ModuleAccess::are_copies(candidate, *wanted)))
        found = path().substr(0, path().size() - 1);
    }
    const Module* wanted = nullptr;
    std::optional<std::string> found;
  } search;
  Site& site = thread_context.site;
  search.wanted = &module;
  if (site.root != nullptr) search.run(*static_cast<const Module*>(site.root));
  if (search.found && search.found->empty() && site.module != nullptr) return;
  std::string name = module.describe();
  if (search.found && !search.found->empty()) name = fmt::format(R"("{}" ({}))", *search.found, name);
  // A module that its caller does not list starts paths of its own, and all below it say so.
  const std::string_view caller = site.module != nullptr ? site.module : "", called_by = ", called by ";
  if (!search.found && !caller.empty()) name.append(called_by).append(caller);
  if (search.found) name += caller.substr(std::min(caller.find(called_by), caller.size()));
  outer_ = site;
  site.module = interned(name);
  if (!search.found) site.root = &module;
}

void detail::make_independent(Module& copy, const Module& original) {
  if (typeid(copy) != typeid(original))
    fail("clone: {} is seen through a base class; clone it as its own type", original.describe());
  Cloning(original).run(copy);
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

void Module::load_state_dict(const TensorDict& state, LoadStateOptions options) const {
  constexpr KeyOptions leaves = {.include_nested = true, .leaves_only = true};
  const TensorDict own = state_dict();
  TensorDict shared;
  Keys missing, extra;
  for (const Key& key : own.keys(leaves)) {
    if (!state.contains(key)) {
      missing.push_back(key);
    } else if (state[key].shape() != own[key].shape()) {
      fail(R"(load_state_dict: "{}" has shape {} in the module but {} in the state)", key.path(), own[key].shape(),
           state[key].shape());
    } else {
      shared.set(key, state[key]);
    }
  }
  for (const Key& key : state.keys(leaves)) {
    if (!own.contains(key)) extra.push_back(key);
  }
  if (options.strict && !(missing.empty() && extra.empty())) {
    fail("load_state_dict: missing keys: {}; extra keys: {}; pass {{.strict = false}} to load the rest",
         quoted_list(missing), quoted_list(extra));
  }
  const NoGrad no_grad;
  own.update_(shared);
}

void Module::to(Device device) const {
  convert_in_place(tensors_of(distinct(*this, true, true)), [&](const Tensor& x) { return x.to(device); });
}

void Module::to(DType dtype) const {
  if (!is_floating_point(dtype)) fail("to: a module converts between floating-point types, got {}", dtype);
  convert_in_place(convertible(*this), [&](const Tensor& x) { return x.to(dtype); });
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
  walk_modules(*this, [&](std::string_view /*name*/, Module& module, int /*level*/) {
    ModuleAccess::set_training(module, is_training);
  });
}

bool Module::is_training() const {
  if (first_observer() != nullptr)
    notify(&Observer::on_flag, std::shared_ptr<const std::atomic<bool>>(shared_, &shared_->is_training));
  return shared_->is_training.load(std::memory_order_relaxed);
}

std::string to_string(const Module& module) {
  std::string text = module.describe();
  walk_modules(module, [&](std::string_view name, Module& child, int level) {
    if (!name.empty()) text += fmt::format("\n{:{}}{}: {}", "", 2 * level, name, child.describe());
  });
  std::int64_t count = 0;
  for (const Tensor& parameter : module.parameters()) count += parameter.numel();
  return fmt::format("{}\n{} parameters", text, count);
}

std::ostream& operator<<(std::ostream& out, const Module& module) { return out << to_string(module); }

}  // namespace nn
}  // namespace sheaf
