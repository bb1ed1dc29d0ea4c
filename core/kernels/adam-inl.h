// Adam's arithmetic, as PyTorch defines it. Include once per target.

namespace sheaf::detail::SHEAF_TARGET {

template <class V>
class AdamFunctor {
 public:
  /// `step` counts from 1. The constants are worked out in double: 1 - 0.999f is wrong in its fifth digit.
  SHEAF_INLINE AdamFunctor(const AdamRule& rule, double lr, std::int64_t step)
      : shrink_(rule.decoupled ? 1 - lr * rule.weight_decay : 1.0),
        decay_(rule.decoupled ? 0.0 : rule.weight_decay),
        mix1_(1 - rule.beta1),
        beta2_(rule.beta2),
        mix2_(1 - rule.beta2),
        step_size_(lr / (1 - scalar_math::whole_power(rule.beta1, step))),
        correction2_(1 / std::sqrt(1 - scalar_math::whole_power(rule.beta2, step))),
        eps_(rule.eps) {}

  SHEAF_INLINE void update(V& parameter, V gradient, V& exp_avg, V& exp_avg_sq) const {
    const V g = gradient + decay_ * parameter;
    exp_avg = exp_avg + mix1_ * (g - exp_avg);
    exp_avg_sq = beta2_ * exp_avg_sq + mix2_ * g * g;
    parameter = shrink_ * parameter - step_size_ * exp_avg / (sqrt(exp_avg_sq) * correction2_ + eps_);
  }

 private:
  V shrink_, decay_, mix1_, beta2_, mix2_, step_size_, correction2_, eps_;
};

}  // namespace sheaf::detail::SHEAF_TARGET
