#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "sheaf/nn/module.h"

namespace sheaf::nn {

struct RecurrentOptions {
  int num_layers = 1;
  bool bias = true;
  /// Sequences are [batch, time, features], not [time, batch, features]. The state is [layers, batch, hidden] anyway.
  bool batch_first = false;
  Device device = {};
  DType dtype = DType::f32;
};

}  // namespace sheaf::nn

namespace sheaf::detail {

/// What LSTM and GRU share: PyTorch's parameters, and the loop over layers and time.
class Recurrent : public nn::Module {
 public:
  void members(nn::Members& member) override;
  std::string describe() const override;

 protected:
  enum class Cell : bool { lstm, gru };

  Recurrent(Cell cell, std::int64_t input_size, std::int64_t hidden_size, const nn::RecurrentOptions& options);

  /// Returns the outputs, and replaces the state. An undefined state is zeros; a GRU has no `c`.
  Tensor run(const Tensor& x, Tensor& h, Tensor& c, const Tensor& reset) const;

 private:
  template <class T>
  struct Weights {
    T weight_ih, weight_hh, bias_ih, bias_hh;
  };
  using Layer = Weights<nn::Parameter>;

  const char* name() const { return cell_ == Cell::lstm ? "LSTM" : "GRU"; }
  Tensor run_layer(const Weights<Tensor>& layer, const Tensor& x, Tensor& h, Tensor& c, const Tensor& resets) const;

  Cell cell_;
  std::int64_t input_size_, hidden_size_;
  bool batch_first_;
  std::vector<Layer> layers_;
};

}  // namespace sheaf::detail

namespace sheaf::nn {

/// PyTorch's LSTM. `x` is [time, batch, input_size], or [time, input_size] for one sequence.
///
/// `reset` is an optional bool tensor with the shape of `x` less its features. Where it is true, the state is zeroed
/// before that step, so one sequence can hold several episodes.
class LSTM : public detail::Recurrent {
 public:
  /// h and c, each [layers, batch, hidden_size].
  using State = std::tuple<Tensor, Tensor>;

  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent(Cell::lstm, input_size, hidden_size, options) {}

  /// The last layer's output at every step, and the final state.
  std::tuple<Tensor, State> operator()(const Tensor& x, const std::optional<State>& state = {},
                                       const std::optional<Tensor>& reset = {}) const;
};

/// PyTorch's GRU. It is called like LSTM, and its state is one tensor.
class GRU : public detail::Recurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent(Cell::gru, input_size, hidden_size, options) {}

  std::tuple<Tensor, Tensor> operator()(const Tensor& x, const std::optional<Tensor>& state = {},
                                        const std::optional<Tensor>& reset = {}) const;
};

}  // namespace sheaf::nn
