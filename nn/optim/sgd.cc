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
    // Parameters move together, but not so many that their temporaries would add up to copies of a large model.
    constexpr std::int64_t most_elements = 1 << 22;
    PoolVector<Move> moves;
    std::int64_t elements = 0;
    for (Slot& slot : slots) {
      const Tensor gradient = slot.parameter.grad();
      if (!gradient.defined()) continue;
      moves.push_back({slot, to(gradient, compute_type(gradient.dtype()))});
      elements += gradient.numel();
      if (elements < most_elements) continue;
      make_moves(moves);
      moves.clear();
      elements = 0;
    }
    make_moves(moves);
  }

 private:
  struct Move {
    Slot& slot;
    Tensor direction, damped = {};
  };

  void make_moves(std::span<Move> moves) {
    if (options_.weight_decay != 0) {
      for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
        move.direction = batch.make({move.slot.parameter, options_.weight_decay, move.direction});
      });
    }
    if (options_.momentum != 0) add_momentum(moves);
    for_all(moves, MapOp::descend, [&](MapBatch& batch, Move& move) {
      const Tensor& parameter = move.slot.parameter;
      batch.write(parameter, {parameter, move.direction, on(parameter.device()).lr});
    });
  }

  /// One kernel for all parameters.
  static void for_all(std::span<Move> moves, MapOp op, const auto& add) {
    MapBatch batch("SGD", op);
    for (Move& move : moves) add(batch, move);
    batch.flush();
  }

  void add_momentum(std::span<Move> moves) const {
    for_all(moves, MapOp::mul, [&](MapBatch& batch, Move& move) {
      const bool is_damped = options_.dampening != 0 && !move.slot.state.empty();
      move.damped = is_damped ? batch.make({move.direction, 1 - options_.dampening}) : move.direction;
      prepare(move.slot);
    });
    for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
      batch.write(move.slot.state[0], {move.slot.state[0], options_.momentum, move.damped});
    });
    for_all(moves, MapOp::mul_add, [&](MapBatch& batch, Move& move) {
      const Tensor& buffer = move.slot.state[0];
      move.direction = options_.nesterov ? batch.make({buffer, options_.momentum, move.direction}) : buffer;
    });
  }

  SGDOptions options_;
};

}  // namespace

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options) { add_param_group(parameters, options); }

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options) {
  add(std::make_unique<SGDGroup>(parameters, options));
}

}  // namespace sheaf::optim
