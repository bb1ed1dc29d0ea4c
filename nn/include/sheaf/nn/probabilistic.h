#pragma once

#include "sheaf/dist/sample.h"
#include "sheaf/nn/keyed.h"

namespace sheaf::detail {
[[noreturn]] void refuse_distribution_keys(const Keys& in_keys);
/// The distribution's argument at `position`, which is 0 or 1.
Tensor distribution_argument(const TensorDict& td, const Keys& in_keys, std::size_t position);
bool has_key_named(const Keys& in_keys, std::string_view name);
Tensor logits_of(const Tensor& probs);
}  // namespace sheaf::detail

namespace sheaf::nn {

enum class Interaction : std::uint8_t {
  /// Samples while the module is training, and is greedy after `eval`.
  follow_training,
  random,
  greedy,
};

struct ProbabilisticOptions {
  Interaction interaction = Interaction::follow_training;
  bool return_log_prob = false;
  /// By default the out key with "_log_prob" after it.
  std::optional<Key> log_prob_key = {};
};

/// Makes a distribution from the entries at `in_keys`, and writes an action to `out_key`:
///
///     ProbabilisticTensorDictModule<dist::TanhNormal> act({"loc", "scale"}, "action", {.return_log_prob = true});
///
/// A key whose last name is that of an argument, such as loc, probs or scale_tril, goes there, and any other by its
/// position.
/// Samples carry gradients where the distribution has `rsample`.
template <class Distribution>
class ProbabilisticTensorDictModule : public KeyedModule {
 public:
  ProbabilisticTensorDictModule(Keys in_keys, Key out_key, const ProbabilisticOptions& options = {},
                                typename Distribution::Options distribution_options = {})
      : in_keys_(std::move(in_keys)),
        out_keys_{std::move(out_key)},
        interaction_(options.interaction),
        options_(std::move(distribution_options)) {
    if (!(takes_two && in_keys_.size() == 2) && !(takes_one && in_keys_.size() == 1))
      detail::refuse_distribution_keys(in_keys_);
    if (options.return_log_prob) out_keys_.push_back(options.log_prob_key.value_or(out_keys_[0].path() + "_log_prob"));
  }

  /// For the log-probability of a stored action, or the entropy.
  Distribution get_dist(const TensorDict& td) const {
    Tensor first = detail::distribution_argument(td, in_keys_, 0);
    const bool are_probs = detail::has_key_named(in_keys_, "probs");
    if constexpr (requires { Distribution::from_logits(first, options_); }) {
      if (!are_probs) return Distribution::from_logits(first, options_);
    } else if (are_probs) {
      first = detail::logits_of(first);
    }
    if constexpr (takes_two) {
      if constexpr (takes_one) {
        if (in_keys_.size() == 1) return Distribution(first, options_);
      }
      const Tensor second = detail::distribution_argument(td, in_keys_, 1);
      if constexpr (requires { Distribution::from_scale_tril(first, second, options_); }) {
        if (detail::has_key_named(in_keys_, "scale_tril"))
          return Distribution::from_scale_tril(first, second, options_);
      }
      return Distribution(first, second, options_);
    } else {
      return Distribution(first, options_);
    }
  }

  Keys in_keys() const override { return in_keys_; }
  Keys out_keys() const override { return out_keys_; }

  void forward(TensorDict& td) const override {
    const dist::Sample drawn = draw(get_dist(td));
    if (drawn.log_prob.defined()) td.set(out_keys_[1], drawn.log_prob);
    td.set(out_keys_[0], drawn.value);
  }

 private:
  static constexpr bool takes_one = std::is_constructible_v<Distribution, Tensor, typename Distribution::Options>;
  static constexpr bool takes_two =
      std::is_constructible_v<Distribution, Tensor, Tensor, typename Distribution::Options>;

  dist::Sample draw(const Distribution& distribution) const {
    const bool wants_log_prob = out_keys_.size() > 1;
    if (interaction_ == Interaction::greedy || (interaction_ == Interaction::follow_training && !is_training())) {
      const Tensor action = distribution.greedy();
      return {action, wants_log_prob ? distribution.log_prob(action) : Tensor()};
    }
    if constexpr (requires { distribution.rsample(); }) {
      return wants_log_prob ? distribution.rsample_with_log_prob() : dist::Sample{distribution.rsample()};
    } else {
      return wants_log_prob ? distribution.sample_with_log_prob() : dist::Sample{distribution.sample()};
    }
  }

  Keys in_keys_, out_keys_;
  Interaction interaction_;
  typename Distribution::Options options_;
};

}  // namespace sheaf::nn
