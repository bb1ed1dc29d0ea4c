#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

/// Puts given tensors in place of a module's parameters, history and all. They may be of another size.
class Substitution final : public nn::Members {
 public:
  explicit Substitution(const Tensor* first) : next_(first) {}

 private:
  void visit(std::string_view /*name*/, Tensor& tensor, bool /*is_parameter*/) override {
    if (tensor.dim() != next_->dim()) throw Error("the parameters are not in PyTorch's order");
    tensor = *next_++;
  }
  void visit(std::string_view /*name*/, nn::Module& child) override { child.members(*this); }

  const Tensor* next_;
};

/// `module`, with the inputs from `first` on as its parameters.
template <class M>
M with(M module, const Tensors& x, std::size_t first) {
  Substitution substitution(&x[first]);
  module.members(substitution);
  return module;
}

Input weights(const Shape& shape) { return {shape, -1, 1, DType::f64, Input::Role::weights}; }

}  // namespace

std::vector<Case> module_cases() {
  const Input batch = {{3, 4}};
  return {
      {"Linear",
       {batch, {{2, 4}}, {{2}}},
       CALL(with(nn::Linear(4, 2), x, 1)(x[0])),
       "call(nn.Linear(4, 2), x, 1, x[0])"},
      {"Sequential",
       {batch, {{2, 4}}, {{2}}, {{3, 2}}},
       CALL(with(nn::Sequential{nn::Linear(4, 2), nn::Tanh(), nn::Linear(2, 3, {.bias = false})}, x, 1)(x[0])),
       "call(nn.Sequential(nn.Linear(4, 2), nn.Tanh(), nn.Linear(2, 3, bias=False)), x, 1, x[0])"},
      {"Identity", {batch}, CALL(nn::Identity()(x[0])), "nn.Identity()(x[0])"},
      {"ReLU", {batch}, CALL(nn::ReLU()(x[0])), "nn.ReLU()(x[0])"},
      {"LeakyReLU", {batch}, CALL(nn::LeakyReLU()(x[0])), "nn.LeakyReLU()(x[0])"},
      {"ELU", {batch}, CALL(nn::ELU()(x[0])), "nn.ELU()(x[0])"},
      {"SiLU", {batch}, CALL(nn::SiLU()(x[0])), "nn.SiLU()(x[0])"},
      {"GELU", {batch}, CALL(nn::GELU()(x[0])), "nn.GELU()(x[0])"},
      {"Sigmoid", {batch}, CALL(nn::Sigmoid()(x[0])), "nn.Sigmoid()(x[0])"},
      {"Softplus", {batch}, CALL(nn::Softplus()(x[0])), "nn.Softplus()(x[0])"},
      {"Softmax", {batch}, CALL(nn::Softmax(0)(x[0])), "nn.Softmax(0)(x[0])"},
      {"LogSoftmax", {batch}, CALL(nn::LogSoftmax(1)(x[0])), "nn.LogSoftmax(1)(x[0])"},
      {"LayerNorm",
       {{{2, 3, 4}}, batch, batch},
       CALL(with(nn::LayerNorm(x[1].shape()), x, 1)(x[0])),
       "call(nn.LayerNorm(x[1].shape), x, 1, x[0])"},
      {"plain LayerNorm",
       {batch},
       CALL(nn::LayerNorm(x[0].size(-1), {.eps = 0.1, .elementwise_affine = false})(x[0])),
       "nn.LayerNorm(x[0].size(-1), 0.1, False)(x[0])"},
      {"Embedding",
       {positions({2, 4}, 0, 3), batch},
       CALL(with(nn::Embedding(3, 4), x, 1)(x[0])),
       "call(nn.Embedding(3, 4), x, 1, x[0])"},
      {"LSTM",
       {{{4, 2, 3}}, weights({8, 3}), weights({8, 2}), weights({8}), weights({8})},
       CALL(with(nn::LSTM(x[0].size(-1), x[2].size(1)), x, 1)(x[0])),
       "call(nn.LSTM(x[0].size(-1), x[2].size(1)), x, 1, x[0])"},
      {"deep LSTM with a state",
       {{{3, 4, 1}}, {{2, 3, 2}}, {{2, 3, 2}}, weights({8, 1}), weights({8, 2}), weights({8, 2}), weights({8, 2})},
       CALL(with(nn::LSTM(1, x[4].size(1), {.num_layers = 2, .bias = false, .batch_first = true}), x, 3)(
           x[0], nn::LSTM::State(x[1], x[2]))),
       "call(nn.LSTM(1, x[4].size(1), 2, False, True), x, 3, x[0], (x[1], x[2]))"},
      {"LSTM with resets",
       {{{4, 2, 3}}, mask({4, 2}), weights({8, 3}), weights({8, 2}), weights({8}), weights({8})},
       CALL(with(nn::LSTM(x[0].size(-1), x[3].size(1)), x, 2)(x[0], {}, x[1])),
       "with_resets(nn.LSTM(x[0].size(-1), x[3].size(1)), x)"},
      {"GRU of one sequence",
       {{{4, 3}}, {{1, 2}}, weights({6, 3}), weights({6, 2}), weights({6}), weights({6})},
       CALL(with(nn::GRU(x[0].size(-1), x[3].size(1)), x, 2)(x[0], x[1])),
       "call(nn.GRU(x[0].size(-1), x[3].size(1)), x, 2, x[0], x[1])"},
      {"deep GRU with resets",
       {{{4, 2, 3}},
        mask({4, 2}),
        weights({6, 3}),
        weights({6, 2}),
        weights({6}),
        weights({6}),
        weights({6, 2}),
        weights({6, 2}),
        weights({6}),
        weights({6})},
       CALL(with(nn::GRU(x[0].size(-1), x[3].size(1), {.num_layers = 2}), x, 2)(x[0], {}, x[1])),
       "with_resets(nn.GRU(x[0].size(-1), x[3].size(1), 2), x)"},
      {"extractor biased_softplus_1.0",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "biased_softplus_1.0", .scale_lb = 0.625})(x[0])),
       R"(extractor("biased_softplus_1.0", 0.625)(x[0]))"},
      {"extractor biased_softplus_2.0_0.5",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "biased_softplus_2.0_0.5", .scale_lb = 0.625})(x[0])),
       R"(extractor("biased_softplus_2.0_0.5", 0.625)(x[0]))"},
      {"extractor softplus",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "softplus", .scale_lb = 0.625})(x[0])),
       R"(extractor("softplus", 0.625)(x[0]))"},
      {"extractor exp",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "exp", .scale_lb = 0.625})(x[0])),
       R"(extractor("exp", 0.625)(x[0]))"},
      {"extractor expln",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "expln", .scale_lb = 0.625})(x[0])),
       R"(extractor("expln", 0.625)(x[0]))"},
      {"extractor relu",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "relu", .scale_lb = 0.625})(x[0])),
       R"(extractor("relu", 0.625)(x[0]))"},
      {"extractor none",
       {{{2, 2, 7}}},
       CALL(nn::NormalParamExtractor({.scale_mapping = "none", .scale_lb = 0.625})(x[0])),
       R"(extractor("none", 0.625)(x[0]))"},
      {"independent scale",
       {batch, {{4}}},
       CALL(with(nn::AddStateIndependentNormalScale(x[1].shape()), x, 1)(x[0])),
       "call(tensordict.nn.AddStateIndependentNormalScale(x[1].shape), x, 1, x[0])"},
      // Losses
      {"mse_loss", {batch, batch}, CALL(nn::mse_loss(x[0], x[1])), "F.mse_loss(*x)"},
      {"l1_loss",
       {batch, batch},
       CALL(nn::l1_loss(x[0], x[1], {nn::Reduction::sum})),
       R"(F.l1_loss(*x, reduction="sum"))"},
      {"huber_loss",
       {batch, batch},
       CALL(nn::huber_loss(x[0], x[1], {nn::Reduction::none, 0.5})),
       R"(F.huber_loss(*x, "none", 0.5))"},
      {"smooth_l1_loss",
       {batch, batch},
       CALL(nn::smooth_l1_loss(x[0], x[1], {.beta = 2})),
       "F.smooth_l1_loss(*x, beta=2)"},
      {"binary cross entropy",
       {batch, {{3, 4}, 0, 1}},
       CALL(nn::binary_cross_entropy_with_logits(x[0], x[1])),
       "F.binary_cross_entropy_with_logits(*x)"},
      {"cross_entropy",
       {{{2, 4, 3}}, positions({2, 3}, 0, 4)},
       CALL(nn::cross_entropy(x[0], x[1])),
       "F.cross_entropy(*x)"},
      {"soft cross_entropy", {batch, {{3, 4}, 0, 0.5}}, CALL(nn::cross_entropy(x[0], x[1])), "F.cross_entropy(*x)"},
      {"nll_loss", {batch, positions({3}, 0, 4)}, CALL(nn::nll_loss(x[0], x[1])), "F.nll_loss(*x)"},
  };
}

}  // namespace sheaf::test
