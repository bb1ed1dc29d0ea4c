#include <algorithm>
#include <cmath>

#include "core/ops/fused/fused.h"
#include "core/tensor/impl.h"
#include "nn/optim/group.h"
#include "sheaf/ops.h"

namespace sheaf::optim {
namespace {

using detail::impl;
using detail::PoolVector;
using detail::TensorImpl;

class AdamGroup : public detail::ParameterGroup {
 public:
  AdamGroup(const Parameters& parameters, const AdamOptions& options, bool is_decoupled)
      : ParameterGroup(is_decoupled ? "AdamW" : "Adam", parameters, options.lr,
                       {{"step", true}, {"exp_avg", false}, {"exp_avg_sq", false}}),
        options_(options),
        is_decoupled_(is_decoupled) {
    for (const double beta : options.betas) check_option("each of betas", beta, 0, 1);
    check_option("eps", options.eps, 0, INFINITY);
    check_option("weight_decay", options.weight_decay, 0, INFINITY);
  }

  Dict options() const override {
    return {{"betas", options_.betas}, {"eps", options_.eps}, {"weight_decay", options_.weight_decay}};
  }

  std::unique_ptr<ParameterGroup> with_options(const Parameters& parameters, const Value& saved) const override {
    const AdamOptions loaded = {saved["lr"].as<double>(), saved["betas"].as<std::array<double, 2>>(),
                                saved["eps"].as<double>(), saved["weight_decay"].as<double>()};
    return std::make_unique<AdamGroup>(parameters, loaded, is_decoupled_);
  }

  void step() override {
    PoolVector<Slot*> waiting;
    waiting.reserve(slots.size());
    for (Slot& slot : slots) {
      if (!slot.parameter.grad().defined() || slot.parameter.numel() == 0) continue;
      prepare(slot);
      waiting.push_back(&slot);
    }
    for (auto first = waiting.begin(); first != waiting.end();) {
      const TensorImpl& lead = impl((*first)->parameter);
      const auto last = std::partition(first, waiting.end(), [&](const Slot* slot) {
        return impl(slot->parameter).device == lead.device && impl(slot->parameter).dtype == lead.dtype;
      });
      update({first, last}, lead.device);
      first = last;
    }
  }

 private:
  void update(std::span<Slot* const> alike, Device device) {
    PoolVector<detail::AdamState> states;
    states.reserve(alike.size());
    for (const Slot* slot : alike) states.push_back({slot->parameter, slot->state[0], slot->state[1], slot->state[2]});
    const OnDevice& shared = on(device);
    detail::adam_step(states,
                      {options_.betas[0], options_.betas[1], options_.eps, options_.weight_decay, is_decoupled_},
                      shared.lr, shared.scratch);
  }

  AdamOptions options_;
  bool is_decoupled_;
};

}  // namespace

Adam::Adam(const Parameters& parameters, const AdamOptions& options) { add_param_group(parameters, options); }

void Adam::add_param_group(const Parameters& parameters, const AdamOptions& options) {
  add(std::make_unique<AdamGroup>(parameters, options, false));
}

AdamW::AdamW(const Parameters& parameters, const AdamWOptions& options) { add_param_group(parameters, options); }

void AdamW::add_param_group(const Parameters& parameters, const AdamWOptions& options) {
  add(std::make_unique<AdamGroup>(parameters, AdamOptions{options.lr, options.betas, options.eps, options.weight_decay},
                                  true));
}

}  // namespace sheaf::optim
