#include "sheaf/nn/nan_check.h"

#include <algorithm>
#include <cmath>

#include "core/base/fail.h"
#include "core/jobs/submit.h"
#include "core/kernels/elementwise-inl.h"
#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::nn {

using namespace detail;

namespace {

/// In order: a NaN among the inputs explains an infinity, but not the other way round.
enum class Worst : std::uint8_t { finite, infinity, nan };

Worst worst_in(const Range& range) {
  if (!is_floating_point(range.dtype)) return Worst::finite;
  const Override unseen(thread_context.observer, nullptr);
  retain(range.first.storage);
  const Tensor x = TensorAccess::adopt(
      new TensorImpl(Ref(range.first.storage), range.first.data, range.dtype, range.sizes, range.strides, true));
  if (all(isfinite(x)).item<bool>()) return Worst::finite;
  return any(isnan(x)).item<bool>() ? Worst::nan : Worst::infinity;
}

/// The numbers in a loop count too, such as the -INFINITY of a mask.
Worst worst_input(const Job& job, std::span<const Range> ranges) {
  Worst worst = Worst::finite;
  for (const Range& range : ranges) worst = range.use != Use::write ? std::max(worst, worst_in(range)) : worst;
  const auto see = [&](double x) {
    if (!std::isfinite(x)) worst = std::max(worst, std::isnan(x) ? Worst::nan : Worst::infinity);
  };
  const Loop* loop = job.as<Map>() ? &job.as<Map>()->loop : (job.as<Fused>() ? &job.as<Fused>()->loop : nullptr);
  for (int i = 0; loop != nullptr && i < loop->count; ++i)
    see(loop->operands[i].data == nullptr ? loop->operands[i].real : 0);
  if (const auto* list = job.as<MapList>()) std::ranges::for_each(list->numbers, see);
  return worst;
}

/// Such jobs are how a program gets rid of the NaNs that it expects.
bool only_selects(const Job& job) {
  const MapOp op = job.as<Map>() ? job.as<Map>()->op : (job.as<MapList>() ? job.as<MapList>()->op : MapOp::add);
  return job.as<Indexed>() || op == MapOp::copy || op == MapOp::where || op == MapOp::clamp;
}

[[noreturn]] void report(const Job& job, std::span<const Range> ranges, const Range& result, const char* what) {
  constexpr int most_shown = 8;
  std::string text = fmt::format("NanCheck: {} {} a result of shape {}", job.name, what, *result.first.shape);
  int inputs = 0;
  for (const Range& range : ranges) {
    if (range.use != Use::write && ++inputs <= most_shown)
      text += fmt::format("{} {}", inputs == 1 ? ", from inputs of shape" : " and", *range.first.shape);
  }
  if (inputs > most_shown) text += " and more";
  const Site& site = thread_context.site;
  if (site.rule != nullptr) text += fmt::format(", in the backward pass of {}", site.rule);
  if (site.module != nullptr) text += fmt::format(", in the module {}", site.module);
  throw Error(text);
}

}  // namespace

/// It keeps nothing, since replicas call it at once.
struct NanCheck::State final : Observer {
  void on_job(const Job& job) override {
    if (job.as<Lend>() != nullptr) return job.pass_to(next());
    if (const Gemm* product = job.as<Gemm>(); product != nullptr && product->activation == Activation::relu) {
      // A ReLU would hide a negative infinity.
      Gemm bare = *product;
      bare.activation = Activation::none;
      on_job(JobOf<Gemm>(bare));
      return on_job(JobOf<Map>(product->activation_pass()));
    }
    const std::vector<Range> ranges = job.ranges();
    // The inputs matter only if a result is bad, but by then one that is overwritten is gone.
    const bool overwrites = std::ranges::any_of(ranges, [&](const Range& in) {
      return in.use != Use::write && std::ranges::any_of(ranges, [&](const Range& out) {
               return out.use != Use::read && may_overlap(*in.first.storage, *out.first.storage);
             });
    });
    const Worst before = overwrites ? worst_input(job, ranges) : Worst::finite;
    job.pass_to(next());
    for (const Range& range : ranges) {
      const Worst found = range.use != Use::read ? worst_in(range) : Worst::finite;
      if (found == Worst::finite) continue;
      const Worst given = overwrites ? before : worst_input(job, ranges);
      if (found > given) report(job, ranges, range, found == Worst::nan ? "made a NaN in" : "made an infinity in");
      if (found == Worst::nan && !only_selects(job)) report(job, ranges, range, "was given a NaN, and passed it on to");
    }
  }

  const Watch watch{*this};
  const Override<bool> names_modules{thread_context.site.names_modules, true};
  const Override<const void*> root{thread_context.site.root, thread_context.site.root};
};

NanCheck::NanCheck() {
  if (is_capturing())
    fail("NanCheck: it waits for every op, which a graph cannot; open it around the CapturedStep's call");
  state_ = std::make_unique<State>();
}

NanCheck::NanCheck(const Module& root) : NanCheck() { thread_context.site.root = &root; }

NanCheck::~NanCheck() = default;

}  // namespace sheaf::nn
