// Matrix products. cuBLAS is column-major, where a row-major matrix reads as its transpose, so `c = a b` is asked for
// as `c' = b' a'`. The bias then has one value per row of `c'`, which is what the epilogue wants.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <vector>

#include "core/base/context.h"
#include "core/base/fail.h"
#include "core/jobs/backend.h"
#include "core/kernels/elementwise-inl.h"
#include "cuda/cublas_table.h"
#include "cuda/kernels/small_product.h"
#include "cuda/queue.h"
#include "sheaf/gpu.h"

namespace sheaf::detail::cu {
namespace {

/// The type, the mode, whether each factor is transposed, and whether there is a bias.
using ProductKind = std::tuple<DType, cublasComputeType_t, bool, bool, bool>;

/// A handle holds its stream and workspace, so threads take turns.
struct Handles {
  std::mutex mutex;
  cublasHandle_t plain = nullptr;
  cublasLtHandle_t lt = nullptr;
  /// For each type, once it has been tried.
  std::map<ProductKind, bool> relu_keeps_nan;
};

Handles& handles_of(const Gpu& gpu) {
  static auto& all = *new std::vector<Handles>(static_cast<std::size_t>(gpu::device_count()));
  return all[static_cast<std::size_t>(gpu.index())];
}

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

cublasComputeType_t compute_mode(const Gemm& job) {
  if (job.dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return job.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasOperation_t operation(const Matrix& matrix) { return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

std::uint32_t alignment_of(const void* data) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | 256U);
}

class Product {
 public:
  /// The caller holds the handles' mutex.
  Product(const Gemm& job, const Queue& queue, Handles& handles) : job_(job), queue_(queue), handles_(handles) {
    void*& workspace = queue_.pool.workspace;
    if (workspace == nullptr) workspace = queue_.gpu.allocator().allocate(queue_.pool, workspace_bytes_);
  }

  void multiply(bool accumulate) {
    if (handles_.plain == nullptr) handles_.plain = make_plain_handle();
    check(api_.cublasSetStream_v2(handles_.plain, queue_.stream));
    // Setting the stream drops the workspace.
    check(api_.cublasSetWorkspace_v2(handles_.plain, queue_.pool.workspace, workspace_bytes_));
    notify(&Observer::on_launch, "cuBLAS", false);
    const Matrix &a = job_.a, &b = job_.b;
    if (job_.batch == 1) {
      return check(api_.cublasGemmEx_64(handles_.plain, operation(b), operation(a), job_.n, job_.m, job_.k,
                                        factor(true), b.data, type_, b.ld, a.data, type_, a.ld, factor(accumulate),
                                        job_.c.data, type_, job_.n, compute_, CUBLAS_GEMM_DEFAULT));
    }
    check(api_.cublasGemmStridedBatchedEx_64(handles_.plain, operation(b), operation(a), job_.n, job_.m, job_.k,
                                             factor(true), b.data, type_, b.ld, b.batch_stride, a.data, type_, a.ld,
                                             a.batch_stride, factor(accumulate), job_.c.data, type_, job_.n,
                                             job_.m * job_.n, job_.batch, compute_, CUBLAS_GEMM_DEFAULT));
  }

  /// Returns false, having queued nothing, when cuBLASLt has no kernel for these shapes and alignments.
  bool multiply_with_epilogue() {
    // The heuristic cannot be told how the bias is aligned, and some kernels load 16 bytes of it at a time.
    if (job_.bias.data != nullptr && alignment_of(job_.bias.data) < 16) return false;
    if (handles_.lt == nullptr) {
      cublasLtHandle_t made = nullptr;
      check(api_.cublasLtCreate(&made));
      handles_.lt = made;
    }
    auto description = describe();
    auto preference = prefer();
    auto b = layout(job_.n, job_.k, job_.b), a = layout(job_.k, job_.m, job_.a),
         c = layout(job_.n, job_.m, {job_.c, false, job_.n, 0});
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    cublasStatus_t status =
        api_.cublasLtMatmulAlgoGetHeuristic(handles_.lt, &description, &b, &a, &c, &c, &preference, 1, &choice, &found);
    if (status == CUBLAS_STATUS_SUCCESS) {
      if (found == 0 || choice.state != CUBLAS_STATUS_SUCCESS) return false;
      status = api_.cublasLtMatmul(handles_.lt, &description, factor(true), job_.b.data, &b, job_.a.data, &a,
                                   factor(job_.accumulate), job_.c.data, &c, job_.c.data, &c, &choice.algo,
                                   queue_.pool.workspace, workspace_bytes_, queue_.stream);
    }
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    return status == CUBLAS_STATUS_SUCCESS;
  }

 private:
  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    cudaGetLastError();
    const std::string message =
        fmt::format("matmul: cuBLAS failed on {} for {} [{}, {}] @ [{}, {}]: {}", job_.device, job_.dtype, job_.m,
                    job_.k, job_.k, job_.n, api_.cublasGetStatusString(status));
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
      throw OutOfMemoryError(message + "; free some tensors or call empty_cache");
    throw Error(message);
  }

  // No partial sums in 16 bits: the precision is the CPU's.
  cublasHandle_t make_plain_handle() const {
    cublasHandle_t handle = nullptr;
    check(api_.cublasCreate_v2(&handle));
    check(api_.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    return handle;
  }

  /// 1 or 0, in the compute type.
  const void* factor(bool is_one) const {
    static constexpr float floats[] = {0, 1};
    static constexpr double doubles[] = {0, 1};
    const int which = is_one ? 1 : 0;
    return job_.dtype == DType::f64 ? static_cast<const void*>(&doubles[which]) : &floats[which];
  }

  cublasLtMatmulDescOpaque_t describe() const {
    cublasLtMatmulDescOpaque_t result;
    check(api_.cublasLtMatmulDescInit_internal(&result, sizeof result, compute_, data_type(compute_type(job_.dtype))));
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      check(api_.cublasLtMatmulDescSetAttribute(&result, name, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, operation(job_.b));
    set(CUBLASLT_MATMUL_DESC_TRANSB, operation(job_.a));
    const cublasLtEpilogue_t with_relu =
        job_.bias.data != nullptr ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, job_.activation == Activation::relu ? with_relu : CUBLASLT_EPILOGUE_BIAS);
    if (job_.bias.data != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, job_.bias.data);
    return result;
  }

  cublasLtMatmulPreferenceOpaque_t prefer() const {
    cublasLtMatmulPreferenceOpaque_t result;
    check(api_.cublasLtMatmulPreferenceInit_internal(&result, sizeof result));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(api_.cublasLtMatmulPreferenceSetAttribute(&result, name, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes_});
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    // Unless told, the heuristic assumes 256 bytes, which a view need not have.
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(job_.b.data));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(job_.a.data));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(job_.c.data));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(job_.c.data));
    return result;
  }

  cublasLtMatrixLayoutOpaque_t layout(std::int64_t rows, std::int64_t columns, const Matrix& matrix) const {
    if (matrix.transposed) std::swap(rows, columns);
    cublasLtMatrixLayoutOpaque_t result;
    check(api_.cublasLtMatrixLayoutInit_internal(&result, sizeof result, type_, static_cast<std::uint64_t>(rows),
                                                 static_cast<std::uint64_t>(columns), matrix.ld));
    return result;
  }

  const Gemm& job_;
  const Queue& queue_;
  Handles& handles_;
  const Cublas& api_ = Cublas::get();
  cudaDataType_t type_ = data_type(job_.dtype);
  cublasComputeType_t compute_ = compute_mode(job_);
  /// The fastest kernels of Hopper and later need more.
  std::size_t workspace_bytes_ = std::size_t{queue_.gpu.major_version() >= 9 ? 32U : 4U} << 20;
};

/// Copies the bias to every row of the result.
Map bias_rows(const Gemm& job) {
  Map copy{MapOp::copy, compute_type(job.dtype), Loop(job.device, {job.m, job.n})};
  copy.loop.operands[copy.loop.count++] = {job.c, job.dtype, {job.n, 1}, 0, 0};
  copy.loop.operands[copy.loop.count++] = {job.bias, job.dtype, {0, 1}, 0, 0};
  copy.loop.simplify();
  return copy;
}

/// cuBLASLt does not promise that its ReLU keeps a NaN, so the first product of each kind tries it, and waits.
bool relu_keeps_nan(const Gemm& job, const Queue& queue, Handles& handles) {
  const bool has_bias = job.bias.data != nullptr;
  const ProductKind kind = {job.dtype, compute_mode(job), job.a.transposed, job.b.transposed, has_bias};
  if (const auto known = handles.relu_keeps_nan.find(kind); known != handles.relu_keeps_nan.end()) return known->second;
  if (queue.pool.is_private) return false;
  constexpr std::int64_t side = 64;
  const Scratch<double> nans(queue, side * side), results(queue, side * side);
  check("matmul", cudaMemsetAsync(nans.data(), 0xff, side * side * sizeof(double), queue.stream));
  const Address x = {nans.data(), {}, {}};
  const Gemm trial = {job.device,
                      job.dtype,
                      1,
                      side,
                      side,
                      side,
                      {x, job.a.transposed, side, 0},
                      {x, job.b.transposed, side, 0},
                      {results.data(), {}, {}},
                      has_bias ? x : Address(),
                      false,
                      Activation::relu,
                      job.allows_tf32};
  return handles.relu_keeps_nan[kind] =
             Product(trial, queue, handles).multiply_with_epilogue() && with_real_type(job.dtype, [&](auto first) {
               // Not `download`, which would also take the faults that the user's next wait is to throw.
               queue.gpu.wait("matmul", queue.stream);
               check("matmul",
                     cudaMemcpyAsync(&first, results.data(), sizeof first, cudaMemcpyDeviceToHost, queue.stream));
               check("matmul", cudaStreamSynchronize(queue.stream));
               return std::isnan(convert<double>(first));
             });
}

}  // namespace

void run(const Gemm& given) {
  const Queue queue(given.device);
  if (given.activation == Activation::tanh && given.is_small()) return multiply_with_tanh(queue, given);
  Handles& handles = handles_of(queue.gpu);
  const std::lock_guard lock(handles.mutex);
  const bool has_bias = given.bias.data != nullptr;
  const bool rectifies = given.activation == Activation::relu && relu_keeps_nan(given, queue, handles);
  Gemm job = given;
  job.activation = rectifies ? Activation::relu : Activation::none;
  Product product(job, queue, handles);
  if ((has_bias || rectifies) && product.multiply_with_epilogue()) {
    notify(&Observer::on_launch, "cuBLASLt", false);
    if (rectifies) return;
  } else {
    // The bias goes in first, so that the sum is rounded once, as it is in the epilogue.
    if (has_bias) run(bias_rows(job));
    product.multiply(has_bias || job.accumulate);
  }
  // cuBLASLt has no tanh.
  if (given.activation != Activation::none) run(given.activation_pass());
}

}  // namespace sheaf::detail::cu

void sheaf::detail::prepare_on_gpu(const Gemm& job) {
  if (job.activation != Activation::relu) return;
  const cu::Queue queue(job.device);
  cu::Handles& handles = cu::handles_of(queue.gpu);
  const std::lock_guard lock(handles.mutex);
  cu::relu_keeps_nan(job, queue, handles);
}
