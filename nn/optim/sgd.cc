#include <cmath>

#include "core/base/fail.h"
#include "core/kernels/convert.h"
#include "core/ops/map.h"
#include "nn/optim/group.h"
#include "sheaf/ops.h"

namespace sheaf::optim {

using namespace detail;

namespace {

class SGDGroup : public ParameterGroup {
 public:
  SGDGroup(const std::vector<Tensor>& parameters, const SGDOptions& options)
      : ParameterGroup("SGD", parameters, options.lr, {{"momentum_buffer", false}}), options_(options) {
    check_option("momentum", options.momentum, 0, INFINITY);
    check_option("dampening", options.dampening, 0, INFINITY);
    check_option("weight_decay", options.weight_decay, 0, INFINITY);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
      fail("SGD: nesterov needs momentum and no dampening");
  }

  Dict options() const override {
    return {{"momentum", options_.momentum},
            {"dampening", options_.dampening},
            {"weight_decay", options_.weight_decay},
            {"nesterov", options_.nesterov}};
  }

  std::unique_ptr<ParameterGroup> with_options(const std::vector<Tensor>& parameters,
                                               const Value& saved) const override {
    const auto number = [&](const char* key) { return saved[key].as<double>(); };
    return std::make_unique<SGDGroup>(parameters, SGDOptions{number("lr"), number("momentum"), number("dampening"),
                                                             number("weight_decay"), saved["nesterov"].as<bool>()});
  }

  void step() override {
    for (Slot& slot : slots) {
      const Tensor& parameter = slot.parameter;
      if (!parameter.grad().defined()) continue;
      Tensor direction = to(parameter.grad(), compute_type(parameter.dtype()));
      if (options_.weight_decay != 0) direction = map(MapOp::mul_add, {parameter, options_.weight_decay, direction});
      if (options_.momentum != 0) direction = with_momentum(slot, direction);
      parameter -= direction * on(parameter.device()).lr;
    }
  }

 private:
  Tensor with_momentum(Slot& slot, const Tensor& gradient) const {
    const bool is_damped = options_.dampening != 0 && !slot.state.empty();
    prepare(slot);
    const Tensor& buffer = slot.state[0];
    map_in_place("SGD", MapOp::mul_add,
                 {buffer, options_.momentum, is_damped ? gradient * (1 - options_.dampening) : gradient});
    return options_.nesterov ? map(MapOp::mul_add, {buffer, options_.momentum, gradient}) : buffer;
  }

  SGDOptions options_;
};

}  // namespace

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options) { add_param_group(parameters, options); }

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options) {
  add(std::make_unique<SGDGroup>(parameters, options));
}

}  // namespace sheaf::optim
