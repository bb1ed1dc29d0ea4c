#pragma once

#include "core/backend/backend.h"

namespace sheaf::detail::cu {

/// Each kernel family has a source file of its own.
class CudaBackend final : public Backend {
 public:
  void* allocate(Device device, std::size_t bytes) override;
  void release(Device device, void* data, std::size_t bytes) noexcept override;
  MemoryStats memory_stats(Device device) override;
  void empty_cache(Device device) override;
  void synchronize(Device device) override;
  void transfer(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) override;

  void map(MapOp op, DType compute, const Loop& loop) override;
  void fused(FusedOp op, const Loop& loop) override;
  void iota(Device device, std::int64_t* out, std::int64_t numel) override;
  void reduce(const Reduce& job) override;
  void gemm(const Gemm& job) override;
  void index(const Indexed& job) override;
  void copy_rows(const RowCopies& job) override;
  std::int64_t nonzero(Device device, const bool* mask, std::int64_t numel, std::int64_t* positions) override;
  void sort(const Sort& job) override;
  void random(const Random& job) override;
  void cumsum(const Cumsum& job) override;
  void gae(const Gae& job) override;
  void categorical(const Categorical& job) override;

  void extract_scale(const ScaleRule& rule, const Loop& scale) override;
  void extract_scale_backward(const ScaleRule& rule, const Loop& loc, const Loop& scale) override;
  void adam(const Adam& job) override;
};

}  // namespace sheaf::detail::cu
