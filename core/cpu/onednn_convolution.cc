// oneDNN convolves in layouts of its own. We take a few images at a time into and out of those, so that the copies stay
// in the cache and take little memory.

#include <algorithm>
#include <array>
#include <functional>
#include <list>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "core/cpu/onednn.h"
#include "core/cpu/rectangles.h"
#include "core/cpu/scratch.h"
#include "core/cpu/threads.h"
#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {
namespace {

using dnnl::memory;
using enum Convolution::Part;

/// The padding after the last position. It is negative where the windows leave some over.
std::int64_t padding_after(const Windows& axis) {
  return (axis.count.value - 1) * axis.stride.value + axis.extent() - axis.size.value - axis.padding;
}

/// For one number of images and of threads. It has no primitive if oneDNN has no fast one.
struct Plan {
  using Key = std::tuple<std::array<std::int64_t, 8>, std::array<std::int64_t, 6>, std::array<std::int64_t, 6>>;

  static Key key_of(const Convolution& job) {
    return {{job.wanted, std::int64_t(job.dtype), job.images, job.groups, job.in_channels, job.out_channels,
             job.bias.data != nullptr, thread_budget()},
            job.rows.settings(),
            job.columns.settings()};
  }

  explicit Plan(const Convolution& job) : key(key_of(job)) {
    memory::desc any[3], any_weight;
    for (const auto part : {input, weight, output}) {
      const Shape shape = job.shape_of(part);
      memory::dims sizes(shape.begin(), shape.end());
      const bool is_grouped = part == weight && job.groups > 1;
      if (is_grouped) sizes[0] /= job.groups, sizes.insert(sizes.begin(), job.groups);
      // The weight's gradient is summed over the chunks before it is rounded.
      const auto type = type_of(part == weight && job.wanted == weight ? DType::f32 : job.dtype);
      plain[part] = {sizes, type, is_grouped ? memory::format_tag::abcde : memory::format_tag::abcd};
      any[part] = {sizes, type, memory::format_tag::any};
      if (part == weight) any_weight = {sizes, type_of(job.dtype), memory::format_tag::any};
    }
    if (job.bias.data != nullptr) bias = {{job.out_channels}, type_of(job.dtype), memory::format_tag::a};
    choose(job, any, any_weight);
    if (!primitive) return;
    for (const auto part : {input, weight, output}) {
      if (own[part] == plain[part]) continue;
      const bool is_result = part == job.wanted;
      reorders[part] =
          dnnl::reorder({engine(), is_result ? own[part] : plain[part], engine(), is_result ? plain[part] : own[part]});
    }
  }

  void choose(const Convolution& job, const memory::desc* any, const memory::desc& any_weight) {
    const auto both = [&](const auto& of) { return memory::dims{of(job.rows), of(job.columns)}; };
    const auto window = std::tuple(both([](const Windows& x) { return x.stride.value; }),
                                   both([](const Windows& x) { return x.dilation - 1; }),
                                   both([](const Windows& x) { return x.padding; }),
                                   both([](const Windows& x) { return std::max<std::int64_t>(padding_after(x), 0); }));
    const auto with_window = [&](const auto&... first) { return std::tuple_cat(std::tuple(first...), window); };
    constexpr auto direct = dnnl::algorithm::convolution_direct;
    const auto forward = describe<dnnl::convolution_forward>(
        with_window(dnnl::prop_kind::forward_training, direct, any[input], any_weight, bias, any[output]));
    const auto take = [&](const dnnl::primitive_desc& found, const auto& layouts) {
      if (!is_fast(found)) return;
      primitive = dnnl::primitive(found);
      own = layouts();
    };
    if (!forward || job.wanted == output)
      return take(forward, [&] { return std::array{forward.src_desc(), forward.weights_desc(), forward.dst_desc()}; });
    const auto arguments = with_window(direct, any[input], any[weight], any[output]);
    if (job.wanted == input) {
      const auto found = describe<dnnl::convolution_backward_data>(arguments, forward);
      take(found, [&] { return std::array{found.diff_src_desc(), found.weights_desc(), found.diff_dst_desc()}; });
    } else {
      const auto found = describe<dnnl::convolution_backward_weights>(arguments, forward);
      take(found, [&] { return std::array{found.src_desc(), found.diff_weights_desc(), found.diff_dst_desc()}; });
    }
  }

  Key key;
  dnnl::primitive primitive, reorders[3];
  /// Each part's layout in a tensor, and in the primitive.
  std::array<memory::desc, 3> plain, own;
  memory::desc bias;
};

/// Each thread keeps those that it used last.
const Plan& plan_for(const Convolution& job) {
  constexpr std::size_t most_plans = 256;
  static thread_local std::list<Plan> plans;
  const auto found = std::ranges::find(plans, Plan::key_of(job), &Plan::key);
  found != plans.end() ? plans.splice(plans.begin(), plans, found) : void(plans.emplace_front(job));
  if (plans.size() > most_plans) plans.pop_back();
  return plans.front();
}

std::int64_t bytes_of(const Convolution& job, Convolution::Part part) {
  return job.shape_of(part).numel() * static_cast<std::int64_t>(element_size(job.dtype));
}

/// The job for `count` of its images, or as many as are left.
Convolution chunk_of(Convolution job, std::int64_t first, std::int64_t count) {
  for (const auto part : {input, output}) {
    if (job.parts[part].data != nullptr)
      job.parts[part].data = job.parts[part].as<char>() + first * (bytes_of(job, part) / job.images);
  }
  job.images = std::min(count, job.images - first);
  return job;
}

/// oneDNN makes a weight's gradient as a running sum over the windows, which loses its later terms. So a chunk has few
/// windows, unless one image has more. A still larger image goes by way of patches, whose product sums by halves.
constexpr std::int64_t windows_to_sum = 1024, most_windows_to_sum = 8192;

std::int64_t windows_in_image(const Convolution& job) { return job.rows.count.value * job.columns.count.value; }

/// What fits a core's L2 cache, but enough that going through the weight again is a small part of the work.
std::int64_t images_in_chunk(const Convolution& job) {
  const std::int64_t each = (bytes_of(job, input) + bytes_of(job, output)) / job.images;
  std::int64_t fit = std::max<std::int64_t>(512 << 10, 8 * bytes_of(job, weight)) / each;
  if (job.wanted == weight) fit = std::min(fit, windows_to_sum / windows_in_image(job));
  const std::int64_t most = std::max<std::int64_t>(fit, 1) * thread_budget(), chunks = (job.images + most - 1) / most;
  return (job.images + chunks - 1) / chunks;
}

/// Runs chunks of one size.
class Runner {
 public:
  Runner(const Convolution& job, const Plan& plan) : plan_(plan), stream_(engine()) {
    for (const auto part : {input, weight, output}) {
      if (plan.reorders[part]) rooms_[part].emplace(static_cast<std::int64_t>(plan.own[part].get_size()));
    }
    if (job.wanted != weight) reorder(weight, job.parts[weight].data, false);
  }

  void run(const Convolution& chunk) {
    constexpr int names[3][3] = {{DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
                                 {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
                                 {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
    std::unordered_map<int, memory> arguments;
    for (const auto part : {input, weight, output}) {
      if (part != weight && part != chunk.wanted) reorder(part, chunk.parts[part].data, false);
      arguments[names[chunk.wanted][part]] = {plan_.own[part], engine(),
                                              rooms_[part] ? rooms_[part]->data : chunk.parts[part].data};
    }
    if (chunk.bias.data != nullptr) arguments[DNNL_ARG_BIAS] = {plan_.bias, engine(), chunk.bias.data};
    plan_.primitive.execute(stream_, arguments);
    reorder(chunk.wanted, chunk.parts[chunk.wanted].data, true);
  }

 private:
  void reorder(Convolution::Part part, void* data, bool is_result) {
    if (!plan_.reorders[part]) return;
    const memory plain(plan_.plain[part], engine(), data), own(plan_.own[part], engine(), rooms_[part]->data);
    plan_.reorders[part].execute(stream_,
                                 {{DNNL_ARG_FROM, is_result ? own : plain}, {DNNL_ARG_TO, is_result ? plain : own}});
  }

  const Plan& plan_;
  dnnl::stream stream_;
  std::optional<Scratch<char>> rooms_[3];
};

void run_in_chunks(const Convolution& job) {
  const std::int64_t size = images_in_chunk(job);
  const bool has_total = job.wanted == weight && (size < job.images || job.dtype != DType::f32);
  const std::int64_t count = has_total ? job.shape_of(weight).numel() : 0;
  const Scratch<float> term(count);
  const Scratch<double> total(count);
  std::fill_n(total.data, count, 0);
  std::optional<Runner> runner;
  for (std::int64_t first = 0; first < job.images; first += size) {
    Convolution chunk = chunk_of(job, first, size);
    if (first == 0 || chunk.images != size) runner.emplace(chunk, plan_for(chunk));
    if (has_total) chunk.parts[weight].data = term.data;
    runner->run(chunk);
    std::transform(total.data, total.data + count, term.data, total.data, std::plus());
  }
  if (has_total)
    copy_plane({job.parts[weight].as<char>(), job.dtype, 0, 1}, {reinterpret_cast<char*>(total.data), DType::f64, 0, 1},
               1, count);
}

}  // namespace

void run(const Convolution& job) {
  call_onednn(job.name(), [&] { run_in_chunks(job); });
}

}  // namespace sheaf::detail::cpu

bool sheaf::detail::can_convolve(const Convolution& job) {
  using namespace cpu;
  // Below this, calling oneDNN costs more than it saves.
  constexpr double fewest_products = 1 << 17;
  const double products = static_cast<double>(job.shape_of(output).numel()) *
                          static_cast<double>(job.shape_of(weight).numel()) / static_cast<double>(job.out_channels);
  if (products < fewest_products || (job.dtype != DType::f32 && (job.dtype != DType::bf16 || !has_bf16_instructions())))
    return false;
  if (job.wanted == weight && windows_in_image(job) > most_windows_to_sum) return false;
  for (const Windows* axis : {&job.rows, &job.columns}) {
    // oneDNN adds these up in 32 bits.
    const bool is_far = std::max({axis->stride.value, axis->padding, axis->dilation}) > 1 << 20;
    if (is_far || padding_after(*axis) <= -axis->stride.value) return false;
  }
  const std::int64_t size = images_in_chunk(job);
  return call_onednn(job.name(), [&] {
    return plan_for(chunk_of(job, 0, size)).primitive &&
           plan_for(chunk_of(job, (job.images - 1) / size * size, size)).primitive;
  });
}
