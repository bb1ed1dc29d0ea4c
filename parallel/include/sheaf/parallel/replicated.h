#pragma once

// The module that wraps yours, for both ways to train in parallel. An `Engine`, which is `Replicas` or `Ranks`, does
// the work: `call` for plain arguments, `forward` for a keyed module, and `independent` for a clone.

#include <functional>
#include <memory>

#include "sheaf/nn/keyed.h"

namespace sheaf::detail {

template <class M>
const nn::Module* as_module([[maybe_unused]] M& callable) {
  if constexpr (HoldsModule<M>) return &callable;
  return nullptr;
}

template <class M, class Engine, class Base>
class Replicated : public Base {
 public:
  Replicated(M& module, Engine engine) : module_(std::ref(module)), engine_(std::move(engine)) {}
  Replicated(std::shared_ptr<M> module, Engine engine) : Replicated(*module, std::move(engine)) {
    owned_ = std::move(module);
  }

  M& module() const { return module_.get(); }

  void members(nn::Members& member) override {
    if (member.is_cloning()) engine_ = engine_.independent();
    if constexpr (HoldsModule<M>) member("module", module_.get(member));
  }

 protected:
  const Engine& engine() const { return engine_; }

 private:
  Held<std::reference_wrapper<M>> module_;
  std::shared_ptr<M> owned_;
  Engine engine_;
};

template <class M, class Engine>
class ReplicatedModule : public Replicated<M, Engine, nn::Module>,
                         public CallableWithValues<ReplicatedModule<M, Engine>> {
 public:
  using Replicated<M, Engine, nn::Module>::Replicated;

  Value call(Arguments arguments) const {
    const auto body = [this](Arguments own) { return call_with_values(this->module(), own); };
    return this->engine().call(as_module(this->module()), body, arguments);
  }
};

template <class M, class Engine>
class ReplicatedKeyedModule : public Replicated<M, Engine, nn::KeyedModule> {
 public:
  using Replicated<M, Engine, nn::KeyedModule>::Replicated;

  Keys in_keys() const override { return this->module().in_keys(); }
  Keys out_keys() const override { return this->module().out_keys(); }
  void forward(TensorDict& td) const override { this->engine().forward(this->module(), td); }
};

template <class M, class Engine>
using ReplicatedBase = std::conditional_t<std::derived_from<M, nn::KeyedModule>, ReplicatedKeyedModule<M, Engine>,
                                          ReplicatedModule<M, Engine>>;

}  // namespace sheaf::detail
