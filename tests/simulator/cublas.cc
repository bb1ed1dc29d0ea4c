// Stand-ins for cuBLAS and cuBLASLt: one plain column-major product behind the libraries' rules.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <vector>

#include "core/kernels/convert.h"
#include "tests/simulator/libraries.h"
#include "tests/simulator/machine.h"
#include "tests/simulator/memory.h"

struct cublasContext {
  int device;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

struct cublasLtContext {
  int device;
};

namespace sheaf::simulator {
namespace {

using detail::ComputeType, detail::convert;

struct Operand {
  bool is_valid() const {
    return rows >= 0 && columns >= 0 && ld >= std::max<std::int64_t>(1, transposed ? columns : rows);
  }
  std::int64_t at(std::int64_t row, std::int64_t column) const {
    return transposed ? row * ld + column : column * ld + row;
  }

  const void* data;
  cudaDataType type;
  /// After any transposition.
  std::int64_t rows, columns, ld;
  bool transposed = false;
  std::int64_t batch_stride = 0;
};

struct Product {
  Operand a, b, c;
  std::int64_t batch = 1;
  const void* bias = nullptr;
  bool rectifies = false;
  double alpha = 0, beta = 0;
  bool is_tf32 = false;
};

template <class Stored, class T = ComputeType<Stored>>
std::vector<T> packed(const Operand& matrix, std::int64_t item) {
  const Stored* data = static_cast<const Stored*>(matrix.data) + item * matrix.batch_stride;
  std::vector<T> result(static_cast<std::size_t>(matrix.rows * matrix.columns));
  T* next = result.data();
  for (std::int64_t column = 0; column < matrix.columns; ++column) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) *next++ = convert<T>(data[matrix.at(row, column)]);
  }
  return result;
}

/// Keeps 10 bits of the fraction.
template <class T>
T to_tf32(T value) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) & ~0x1fffU);
}

// Only our own copies are touched here, and checking them would take most of a sanitized run.
template <class T>
__attribute__((no_sanitize("address", "undefined"))) void multiply_column(T* __restrict sums, const T* a, const T* b,
                                                                          std::int64_t m, std::int64_t k) {
  for (std::int64_t i = 0; i < m; ++i) sums[i] = 0;
  for (std::int64_t l = 0; l < k; ++l) {
    for (std::int64_t i = 0; i < m; ++i) sums[i] += a[l * m + i] * b[l];
  }
}

template <class Stored, class T = ComputeType<Stored>>
void compute(const Product& p) {
  const std::int64_t m = p.c.rows, k = p.a.columns;
  std::vector<T> sums(static_cast<std::size_t>(m));
  for (std::int64_t item = 0; item < p.batch; ++item) {
    std::vector<T> a = packed<Stored>(p.a, item), b = packed<Stored>(p.b, item);
    if (p.is_tf32) {
      for (std::vector<T>* values : {&a, &b}) std::ranges::transform(*values, values->begin(), to_tf32<T>);
    }
    for (std::int64_t column = 0; column < p.c.columns; ++column) {
      multiply_column(sums.data(), a.data(), b.data() + column * k, m, k);
      Stored* c = static_cast<Stored*>(const_cast<void*>(p.c.data)) + item * p.c.batch_stride + column * p.c.ld;
      for (std::int64_t i = 0; i < m; ++i) {
        T value = static_cast<T>(p.alpha) * sums.data()[i];
        if (p.beta != 0) value += static_cast<T>(p.beta) * convert<T>(c[i]);
        if (p.bias != nullptr) value += convert<T>(static_cast<const Stored*>(p.bias)[i]);
        // cuBLASLt does not promise that its ReLU keeps a NaN, so in one type this one does not.
        c[i] = convert<Stored>(p.rectifies && (std::same_as<T, double> ? !(value > 0) : value < 0) ? T(0) : value);
      }
    }
  }
}

bool is_aligned(const void* data, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(data) % alignment == 0;
}

cublasStatus_t queue(Product p, const void* alpha, const void* beta, cublasComputeType_t mode,
                     const cublasContext& where) {
  const auto lock = lock_machine();
  require(where.device == current_device, "a cuBLAS handle was used while another device was current");
  if (!p.a.is_valid() || !p.b.is_valid() || !p.c.is_valid() || p.batch < 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (p.a.rows != p.c.rows || p.b.columns != p.c.columns || p.a.columns != p.b.rows) return CUBLAS_STATUS_INVALID_VALUE;
  const bool is_double = p.c.type == CUDA_R_64F;
  p.is_tf32 = mode == CUBLAS_COMPUTE_32F_FAST_TF32 && p.c.type == CUDA_R_32F;
  if (p.is_tf32) mode = CUBLAS_COMPUTE_32F;
  if (p.a.type != p.c.type || p.b.type != p.c.type || mode != (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  require(p.batch == 1 || (p.a.batch_stride != 0 && p.b.batch_stride != 0), "a batch has a stride of 0");
  require(p.batch == 1 || p.c.batch_stride >= p.c.ld * p.c.columns, "the results of a batch overlap");
  for (const Operand& matrix : {p.a, p.b, p.c}) {
    require(owner_of(matrix.data) == where.device, "a matrix is not on the handle's device");
  }
  require(where.workspace != nullptr && is_aligned(where.workspace, 256) &&
              owner_of(where.workspace, where.workspace_bytes) == where.device,
          "a product has no workspace of its own, so cuBLAS might allocate");
  p.alpha = is_double ? *static_cast<const double*>(alpha) : *static_cast<const float*>(alpha);
  p.beta = is_double ? *static_cast<const double*>(beta) : *static_cast<const float*>(beta);
  const cudaError_t status =
      launch_work(where.stream, [p, workspace = static_cast<char*>(where.workspace), bytes = where.workspace_bytes] {
        workspace[0] = workspace[bytes - 1] = 0;
        if (p.c.type == CUDA_R_16F) return compute<detail::Half>(p);
        if (p.c.type == CUDA_R_16BF) return compute<detail::BFloat16>(p);
        p.c.type == CUDA_R_32F ? compute<float>(p) : compute<double>(p);
      });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

template <class Context>
cublasStatus_t create(Context** handle) {
  static auto& all = *new std::deque<Context>;
  const auto lock = lock_machine();
  *handle = &all.emplace_back(Context{current_device});
  return CUBLAS_STATUS_SUCCESS;
}

// cuBLAS

cublasStatus_t set_math_mode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t set_stream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {handle->device, stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_workspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  *handle = {handle->device, handle->stream, workspace, bytes};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t gemm_batch(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
                          std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType type_a,
                          std::int64_t lda, long long stride_a, const void* b, cudaDataType type_b, std::int64_t ldb,
                          long long stride_b, const void* beta, void* c, cudaDataType type_c, std::int64_t ldc,
                          long long stride_c, std::int64_t batch, cublasComputeType_t mode, cublasGemmAlgo_t /*algo*/) {
  return queue({{a, type_a, m, k, lda, op_a != CUBLAS_OP_N, stride_a},
                {b, type_b, k, n, ldb, op_b != CUBLAS_OP_N, stride_b},
                {c, type_c, m, n, ldc, false, stride_c},
                batch},
               alpha, beta, mode, *handle);
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
                    std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType type_a,
                    std::int64_t lda, const void* b, cudaDataType type_b, std::int64_t ldb, const void* beta, void* c,
                    cudaDataType type_c, std::int64_t ldc, cublasComputeType_t mode, cublasGemmAlgo_t algo) {
  return gemm_batch(handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, 0, b, type_b, ldb, 0, beta, c, type_c, ldc, 0,
                    1, mode, algo);
}

const char* status_string(cublasStatus_t status) {
  return status == CUBLAS_STATUS_EXECUTION_FAILED ? "the product did not start" : "an argument broke cuBLAS's rules";
}

// cuBLASLt. Its opaque structs hold these.

struct Description {
  cublasComputeType_t mode;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

/// The chosen algorithm needs all that the preference allowed it.
struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t alignments[4] = {256, 256, 256, 256};
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <class T, class Opaque>
cublasStatus_t hold(Opaque* opaque, const T& value) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  std::memcpy(opaque, &value, sizeof value);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
T held(const void* opaque) {
  T value{};
  std::memcpy(static_cast<void*>(&value), opaque, sizeof value);
  return value;
}

cublasStatus_t init_description(cublasLtMatmulDesc_t result, std::size_t /*size*/, cublasComputeType_t mode,
                                cudaDataType_t scale_type) {
  if (scale_type != (mode == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F)) return CUBLAS_STATUS_NOT_SUPPORTED;
  return hold(result, Description{mode});
}

cublasStatus_t init_layout(cublasLtMatrixLayout_t result, std::size_t /*size*/, cudaDataType type, std::uint64_t rows,
                           std::uint64_t columns, std::int64_t ld) {
  return hold(result, Operand{nullptr, type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), ld});
}

cublasStatus_t init_preference(cublasLtMatmulPreference_t result, std::size_t /*size*/) {
  return hold(result, Preference());
}

cublasStatus_t describe(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t name, const void* value,
                        std::size_t bytes) {
  if (bytes != (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? 8U : 4U)) return CUBLAS_STATUS_INVALID_VALUE;
  auto description = held<Description>(opaque);
  switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: description.op_a = held<cublasOperation_t>(value); break;
    case CUBLASLT_MATMUL_DESC_TRANSB: description.op_b = held<cublasOperation_t>(value); break;
    case CUBLASLT_MATMUL_DESC_EPILOGUE: description.epilogue = held<cublasLtEpilogue_t>(value); break;
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: description.bias = held<const void*>(value); break;
    default: violation("that attribute of a product is not simulated");
  }
  return hold(opaque, description);
}

cublasStatus_t prefer(cublasLtMatmulPreference_t opaque, cublasLtMatmulPreferenceAttributes_t name, const void* value,
                      std::size_t bytes) {
  if (bytes != (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8U : 4U)) return CUBLAS_STATUS_INVALID_VALUE;
  auto preference = held<Preference>(opaque);
  switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: preference.workspace_bytes = held<std::uint64_t>(value); break;
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: preference.reductions = held<std::uint32_t>(value); break;
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      preference.alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES] = held<std::uint32_t>(value);
      break;
    default: violation("that preference is not simulated");
  }
  return hold(opaque, preference);
}

cublasStatus_t choose(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*description*/, cublasLtMatrixLayout_t /*a*/,
                      cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                      cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* choices,
                      int* found) {
  const auto lock = lock_machine();
  if (should_fail(Failure::heuristic)) return CUBLAS_STATUS_NOT_SUPPORTED;
  *found = 1;
  choices->state = CUBLAS_STATUS_SUCCESS;
  return hold(&choices->algo, held<Preference>(preference));
}

Operand operand(const void* data, cublasLtMatrixLayout_t layout, cublasOperation_t op) {
  auto result = held<Operand>(layout);
  result.data = data;
  result.transposed = op != CUBLAS_OP_N;
  if (result.transposed) std::swap(result.rows, result.columns);
  return result;
}

cublasStatus_t matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque, const void* alpha, const void* a,
                      cublasLtMatrixLayout_t layout_a, const void* b, cublasLtMatrixLayout_t layout_b, const void* beta,
                      const void* c, cublasLtMatrixLayout_t layout_c, void* d, cublasLtMatrixLayout_t layout_d,
                      const cublasLtMatmulAlgo_t* algo, void* workspace, std::size_t bytes, cudaStream_t stream) {
  const auto description = held<Description>(opaque);
  const auto needs = held<Preference>(algo);
  const bool has_bias = (description.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0,
             rectifies = (description.epilogue & CUBLASLT_EPILOGUE_RELU) != 0;
  require(c == d && layout_c == layout_d && (description.epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS) == 0,
          "only an in-place product with a bias or a ReLU is simulated");
  require(is_aligned(a, needs.alignments[0]) && is_aligned(b, needs.alignments[1]) &&
              is_aligned(c, needs.alignments[2]) && is_aligned(d, needs.alignments[3]),
          "a matrix is less aligned than the heuristic was told");
  require(is_aligned(description.bias, 16), "some kernels need the bias to be aligned to 16 bytes");
  if (bytes < needs.workspace_bytes || (has_bias && description.bias == nullptr)) return CUBLAS_STATUS_INVALID_VALUE;
  return queue({operand(a, layout_a, description.op_a), operand(b, layout_b, description.op_b),
                operand(d, layout_d, CUBLAS_OP_N), 1, has_bias ? description.bias : nullptr, rectifies},
               alpha, beta, description.mode, {handle->device, stream, workspace, bytes});
}

}  // namespace

Symbols cublas_symbols() {
  return {SHEAF_EXPORT(cublasCreate_v2, create<cublasContext>),
          SHEAF_EXPORT(cublasSetMathMode, set_math_mode),
          SHEAF_EXPORT(cublasSetStream_v2, set_stream),
          SHEAF_EXPORT(cublasSetWorkspace_v2, set_workspace),
          SHEAF_EXPORT(cublasGemmEx_64, gemm),
          SHEAF_EXPORT(cublasGemmStridedBatchedEx_64, gemm_batch),
          SHEAF_EXPORT(cublasGetStatusString, status_string),
          SHEAF_EXPORT(cublasLtCreate, create<cublasLtContext>),
          SHEAF_EXPORT(cublasLtMatmulDescInit_internal, init_description),
          SHEAF_EXPORT(cublasLtMatrixLayoutInit_internal, init_layout),
          SHEAF_EXPORT(cublasLtMatmulPreferenceInit_internal, init_preference),
          SHEAF_EXPORT(cublasLtMatmulDescSetAttribute, describe),
          SHEAF_EXPORT(cublasLtMatmulPreferenceSetAttribute, prefer),
          SHEAF_EXPORT(cublasLtMatmulAlgoGetHeuristic, choose),
          SHEAF_EXPORT(cublasLtMatmul, matmul)};
}

}  // namespace sheaf::simulator
