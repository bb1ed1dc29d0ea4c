#pragma once

#include <vector>

#include "sheaf/tensor.h"

namespace sheaf::detail {

/// Room for several tensors on each of several devices, in flat buffers of one type each, so that one collective serves
/// many.
class Buckets {
 public:
  struct Bucket {
    /// One per device.
    std::vector<Tensor> flat;
    /// The positions of the tensors in it.
    std::vector<std::size_t> members;
  };

  Buckets() = default;
  /// Zeros in the shapes and types of `tensors`. An undefined one gets no room. A bucket closes once it has
  /// `full_bytes`, and the last tensors come first, as their gradients do.
  Buckets(const std::vector<Tensor>& tensors, const std::vector<Device>& devices, std::size_t full_bytes = SIZE_MAX);

  const std::vector<Bucket>& buckets() const { return buckets_; }
  bool has(std::size_t tensor) const { return tensor < places_.size() && !places_[tensor].empty(); }
  /// It counts its changes apart from its neighbours', so that changing one does not invalidate another's graph.
  const Tensor& place(std::size_t tensor, std::size_t device) const { return places_[tensor][device]; }

 private:
  std::vector<Bucket> buckets_;
  std::vector<std::vector<Tensor>> places_;
};

}  // namespace sheaf::detail
