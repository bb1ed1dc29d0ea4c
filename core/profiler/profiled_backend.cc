// Stands in front of both back ends while ops are observed, so that no op needs to know about the profiler.

#include "core/backend/backend.h"
#include "core/kernels/elementwise-inl.h"
#include "core/kernels/fused-inl.h"
#include "core/profiler/profile.h"

namespace sheaf::detail {
namespace {

#define SHEAF_NAME(Functor, name) #name,
constexpr const char* map_names[] = {SHEAF_MAP_OPS(SHEAF_NAME)};
constexpr const char* fused_names[] = {SHEAF_FUSED_OPS(SHEAF_NAME)};
#undef SHEAF_NAME
constexpr const char* reduce_names[] = {"sum", "sum_squares", "max", "min", "argmax", "argmin"};
constexpr const char* product_names[] = {"matmul", "matmul+relu", "matmul+tanh"};
constexpr const char* biased_names[] = {"matmul+bias", "matmul+bias+relu", "matmul+bias+tanh"};
constexpr const char* index_names[] = {"index_read", "index_write", "index_add"};
constexpr const char* random_names[] = {"rand", "randn", "randint"};

template <class Enum, std::size_t Count>
const char* name_of(Enum value, const char* const (&names)[Count]) {
  return names[static_cast<std::size_t>(value)];
}

Backend& real(Device device) { return device.is_cpu() ? cpu_backend() : cuda_backend(); }

/// `As("name", device)->family(...)` makes the call as one op.
class As {
 public:
  As(const char* name, Device device) : backend_(real(device)), op_(name, device) {}
  Backend* operator->() const { return &backend_; }

 private:
  Backend& backend_;
  ProfiledOp op_;
};

class ProfiledBackend final : public Backend {
 public:
  void* allocate(Device device, std::size_t bytes) override {
    count_allocation();
    return real(device).allocate(device, bytes);
  }
  void release(Device device, void* data, std::size_t bytes) noexcept override {
    real(device).release(device, data, bytes);
  }
  MemoryStats memory_stats(Device device) override { return real(device).memory_stats(device); }
  void empty_cache(Device device) override { real(device).empty_cache(device); }
  void synchronize(Device device) override { As("synchronize", device)->synchronize(device); }
  void transfer(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) override {
    As(to_device.is_cpu() ? "copy_to_host" : "copy_to_gpu", from_device.is_cuda() ? from_device : to_device)
        ->transfer(to, to_device, from, from_device, bytes);
  }

  void map(MapOp op, DType compute, const Loop& loop) override {
    As(name_of(op, map_names), loop.device)->map(op, compute, loop);
  }
  void fused(FusedOp op, const Loop& loop) override { As(name_of(op, fused_names), loop.device)->fused(op, loop); }
  void iota(Device device, std::int64_t* out, std::int64_t numel) override {
    As("arange", device)->iota(device, out, numel);
  }
  void reduce(const Reduce& job) override { As(name_of(job.op, reduce_names), job.device)->reduce(job); }
  void gemm(const Gemm& job) override {
    As(name_of(job.activation, job.bias != nullptr ? biased_names : product_names), job.device)->gemm(job);
  }
  void copy_rows(const RowCopies& job) override { As("copy_rows", job.device)->copy_rows(job); }
  void index(const Indexed& job) override { As(name_of(job.mode, index_names), job.loop.device)->index(job); }
  std::int64_t nonzero(Device device, const bool* mask, std::int64_t numel, std::int64_t* positions) override {
    return As("nonzero", device)->nonzero(device, mask, numel, positions);
  }
  void sort(const Sort& job) override { As("sort", job.device)->sort(job); }
  void random(const Random& job) override { As(name_of(job.distribution, random_names), job.device)->random(job); }
  void cumsum(const Cumsum& job) override { As("cumsum", job.device)->cumsum(job); }
  void gae(const Gae& job) override { As("gae", job.device)->gae(job); }
  void categorical(const Categorical& job) override { As("categorical", job.device)->categorical(job); }

  void extract_scale(const ScaleRule& rule, const Loop& scale) override {
    As("extract_scale", scale.device)->extract_scale(rule, scale);
  }
  void extract_scale_backward(const ScaleRule& rule, const Loop& loc, const Loop& scale) override {
    As("extract_scale_grad", loc.device)->extract_scale_backward(rule, loc, scale);
  }
  void adam(const Adam& job) override { As("adam", job.device)->adam(job); }
};

}  // namespace

Backend& profiled_backend() {
  static constinit ProfiledBackend instance;
  return instance;
}

}  // namespace sheaf::detail
