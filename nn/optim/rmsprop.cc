#include <cmath>

#include "core/base/fail.h"
#include "nn/optim/group.h"
#include "sheaf/ops.h"

namespace sheaf::optim {

using namespace detail;

namespace {

class RMSpropGroup : public ParameterGroup {
 public:
  RMSpropGroup(const Parameters& parameters, const RMSpropOptions& options)
      : ParameterGroup("RMSprop", parameters, options.lr, {{"square_avg", false}}), options_(options) {
    if (!(options.alpha >= 0 && options.alpha <= 1)) fail("RMSprop: alpha must be from 0 to 1, got {}", options.alpha);
    check_option("eps", options.eps, 0, INFINITY);
    check_option("weight_decay", options.weight_decay, 0, INFINITY);
    check_option("momentum", options.momentum, 0, INFINITY);
    if (options.centered) fields.push_back({"grad_avg", false});
    if (options.momentum != 0) fields.push_back({"momentum_buffer", false});
  }

  Dict options() const override {
    return {{"alpha", options_.alpha},
            {"eps", options_.eps},
            {"weight_decay", options_.weight_decay},
            {"momentum", options_.momentum},
            {"centered", options_.centered}};
  }

  std::unique_ptr<ParameterGroup> with_options(const Parameters& parameters, const Value& saved) const override {
    const auto number = [&](const char* key) { return saved[key].as<double>(); };
    return std::make_unique<RMSpropGroup>(
        parameters, RMSpropOptions{number("lr"), number("alpha"), number("eps"), number("weight_decay"),
                                   number("momentum"), saved["centered"].as<bool>()});
  }

  void step() override {
    descend(options_.weight_decay, [&](std::span<Move> moves) {
      find_variances(moves);
      for_all(moves, MapOp::over_root, [&](MapBatch& batch, Move& move) {
        move.direction = batch.make({move.direction, move.spare, options_.eps});
      });
      if (options_.momentum == 0) return;
      for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
        const Tensor& buffer = move.slot.state.back();
        batch.write(buffer, {buffer, options_.momentum, move.direction});
        move.direction = buffer;
      });
    });
  }

 private:
  void find_variances(std::span<Move> moves) const {
    for_all(moves, MapOp::decay_squares, [&](MapBatch& batch, Move& move) {
      prepare(move.slot);
      move.spare = move.slot.state[0];
      batch.write(move.spare, {move.spare, move.direction, 1 - options_.alpha});
    });
    if (!options_.centered) return;
    for_all(moves, MapOp::lerp, [&](MapBatch& batch, Move& move) {
      batch.write(move.slot.state[1], {move.slot.state[1], move.direction, 1 - options_.alpha});
    });
    for_all(moves, MapOp::descend, [&](MapBatch& batch, Move& move) {
      move.spare = batch.make({move.spare, move.slot.state[1], move.slot.state[1]});
    });
  }

  RMSpropOptions options_;
};

}  // namespace

RMSprop::RMSprop(const Parameters& parameters, const RMSpropOptions& options) { add_param_group(parameters, options); }

void RMSprop::add_param_group(const Parameters& parameters, const RMSpropOptions& options) {
  add(std::make_unique<RMSpropGroup>(parameters, options));
}

}  // namespace sheaf::optim
