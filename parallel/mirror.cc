#include "parallel/mirror.h"

#include <algorithm>

#include "core/autograd/leaf.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {

constexpr std::size_t most_spare_gradients = 3;

Mirror::Mirror(std::vector<Tensor> sources, const std::vector<Device>& devices, MirrorOptions options)
    : sources_(std::move(sources)), devices_(devices), options_(options), stamps_(sources_.size(), ~std::uint64_t{0}) {
  if (devices.size() > 1) values_ = Buckets(sources_, devices);
  for (std::size_t d = 0; d < devices.size(); ++d)
    replicas_.push_back({devices[d], options.first_index + static_cast<int>(d), {}});
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    for (std::size_t d = 0; d < devices.size(); ++d) {
      copies_.push_back(d == 0 ? detach(sources_[s]) : values_.place(s, d));
      replicas_[d].copies.emplace(&impl(sources_[s]), copies_.back());
    }
  }
  for (const Tensor& source : sources_) ++TensorAccess::pointer(source)->replications;
}

Mirror::~Mirror() {
  for (const Tensor& source : sources_) --TensorAccess::pointer(source)->replications;
}

bool Mirror::is_current() const {
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    if (impl(sources_[s]).storage != impl(copy(s, 0)).storage) return false;
  }
  return true;
}

std::uint64_t Mirror::stamp(std::size_t source) const {
  std::uint64_t sum = 0;
  for (std::size_t d = 0; d < devices_.size(); ++d) sum += impl(copy(source, d)).storage->version();
  return sum;
}

void Mirror::follow_requires_grad() const {
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    const bool requires_grad = sources_[s].requires_grad();
    for (std::size_t d = 0; d < devices_.size(); ++d) {
      if (copy(s, d).requires_grad() != requires_grad)
        impl(copy(s, d).requires_grad_(requires_grad)).leaf->replica = &replicas_[d];
    }
  }
}

void Mirror::refresh(Communicator& communicator) {
  follow_requires_grad();
  const NoGrad no_grad;
  for (const auto& [flat, members] : values_.buckets()) {
    PoolVector<std::size_t> changed;
    std::copy_if(members.begin(), members.end(), std::back_inserter(changed),
                 [&](std::size_t s) { return stamp(s) != stamps_[s] || impl(sources_[s]).storage->is_exposed(); });
    if (changed.empty()) continue;
    for (const std::size_t s : changed) values_.place(s, 0).copy_(sources_[s]);
    communicator.broadcast(flat);
    for (const std::size_t s : changed) {
      // The broadcast names only the flat buffers, and each copy counts its own changes.
      for (std::size_t d = 1; d < devices_.size(); ++d) lend(impl(copy(s, d)), Use::write);
      stamps_[s] = stamp(s);
    }
  }
}

void Mirror::pool(const RunningMoments& moments) const {
  const auto number_of = [&](const Tensor& x) {
    return static_cast<std::size_t>(std::ranges::find_if(sources_, [&](const Tensor& y) { return y.is_same(x); }) -
                                    sources_.begin());
  };
  const std::size_t mean = number_of(moments.mean), var = number_of(moments.var), count = number_of(moments.count);
  if (stamp(count) == stamps_[count]) return;
  const auto row_on = [&](std::size_t d) {
    return RunningMoments{values_.place(mean, d), values_.place(var, d), values_.place(count, d)}.as_row().to(
        devices_[0]);
  };
  // All started from what was broadcast, which the first device's bucket still holds, and which must count only once.
  std::vector<Tensor> rows = {moments.as_row(), row_on(0)};
  rows[1][0] *= 1 - std::ssize(devices_);
  for (std::size_t d = 1; d < devices_.size(); ++d) rows.push_back(row_on(d));
  moments.pool(stack(rows));
}

void Mirror::clear_gradients() {
  follow_requires_grad();
  const auto needs_room = [&](std::size_t s) {
    return sources_[s].requires_grad() || (options_.keeps_room && impl(copy(s, 0)).leaf);
  };
  const auto fits = [&](const Buckets& buckets) {
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      if (needs_room(s) != buckets.has(s)) return false;
    }
    return true;
  };
  if (!fits(gradients_)) {
    auto spare = std::ranges::find_if(spare_gradients_, fits);
    if (spare == spare_gradients_.end()) {
      std::vector<Tensor> trained(sources_.size());
      for (std::size_t s = 0; s < sources_.size(); ++s) {
        if (needs_room(s)) trained[s] = sources_[s];
      }
      if (spare_gradients_.size() == most_spare_gradients) spare_gradients_.clear();
      spare = spare_gradients_.emplace(spare_gradients_.end(), trained, devices_, options_.gradient_bucket_bytes);
    }
    std::swap(gradients_, *spare);
    if (options_.keeps_room) spare_gradients_.clear();
    for (const Tensor& own : copies_) own.set_grad({});
  }
  for (std::size_t s = 0; s < sources_.size(); ++s) {
    for (std::size_t d = 0; gradients_.has(s) && d < devices_.size(); ++d) {
      Leaf& leaf = *impl(copy(s, d)).leaf;
      leaf.buffer = gradients_.place(s, d);
      leaf.is_bucketed = true;
      leaf.has_grad = false;
    }
  }
}

PoolVector<Tensor> Mirror::reduce_gradients(Communicator& communicator, std::size_t active_devices) {
  PoolVector<Tensor> sums(sources_.size());
  for (const auto& [flat, members] : gradients_.buckets()) {
    bool is_needed = false;
    for (const std::size_t s : members) {
      const auto has_grad = [&](std::size_t d) { return impl(copy(s, d)).leaf->has_grad; };
      for (std::size_t d = 0; d < active_devices; ++d) {
        if (has_grad(d)) sums[s] = gradients_.place(s, 0);
      }
      if (!sums[s].defined() || active_devices == 1) continue;
      is_needed = true;
      for (std::size_t d = 0; d < devices_.size(); ++d) {
        if (!has_grad(d)) gradients_.place(s, d).zero_();
      }
    }
    if (is_needed) communicator.reduce(flat);
  }
  return sums;
}

}  // namespace sheaf::detail
