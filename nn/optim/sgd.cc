#include <cmath>

#include "core/base/fail.h"
#include "core/kernels/convert.h"
#include "core/ops/map_batch.h"
#include "nn/optim/group.h"
#include "sheaf/ops.h"

namespace sheaf::optim {

using namespace detail;

namespace {

class SGDGroup : public ParameterGroup {
 public:
  SGDGroup(const Parameters& parameters, const SGDOptions& options)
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

  std::unique_ptr<ParameterGroup> with_options(const Parameters& parameters, const Value& saved) const override {
    const auto number = [&](const char* key) { return saved[key].as<double>(); };
    return std::make_unique<SGDGroup>(parameters, SGDOptions{number("lr"), number("momentum"), number("dampening"),
                                                             number("weight_decay"), saved["nesterov"].as<bool>()});
  }

  void step() override {
    descend(options_.weight_decay, [&](std::span<Move> moves) {
      if (options_.momentum != 0) add_momentum(moves);
    });
  }

 private:
  void add_momentum(std::span<Move> moves) const {
    for_all(moves, MapOp::mul, [&](MapBatch& batch, Move& move) {
      const bool is_damped = options_.dampening != 0 && !move.slot.state.empty();
      move.spare = is_damped ? batch.make({move.direction, 1 - options_.dampening}) : move.direction;
      prepare(move.slot);
    });
    for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
      batch.write(move.slot.state[0], {move.slot.state[0], options_.momentum, move.spare});
    });
    for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
      const Tensor& buffer = move.slot.state[0];
      move.direction = options_.nesterov ? batch.make({buffer, options_.momentum, move.direction}) : buffer;
    });
  }

  SGDOptions options_;
};

}  // namespace

SGD::SGD(const Parameters& parameters, const SGDOptions& options) { add_param_group(parameters, options); }

void SGD::add_param_group(const Parameters& parameters, const SGDOptions& options) {
  add(std::make_unique<SGDGroup>(parameters, options));
}

}  // namespace sheaf::optim
