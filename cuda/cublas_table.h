#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include <string>

#include "cuda/shared_library.h"

namespace sheaf::detail::cu {

/// The functions of cuBLAS and cuBLASLt that sheaf calls.
struct Cublas {
  static const Cublas& get() {
    static const Cublas& table = *new Cublas;
    return table;
  }

  static constexpr const char* remedy = "install the CUDA Toolkit's cuBLAS, or add its folder to LD_LIBRARY_PATH";
  SharedLibrary lt{"libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), remedy};
  SharedLibrary plain{"libcublas.so." + std::to_string(CUBLAS_VER_MAJOR), remedy};

  SHEAF_IMPORT(plain, cublasCreate_v2);
  SHEAF_IMPORT(plain, cublasSetMathMode);
  SHEAF_IMPORT(plain, cublasSetStream_v2);
  SHEAF_IMPORT(plain, cublasSetWorkspace_v2);
  SHEAF_IMPORT(plain, cublasGemmEx_64);
  SHEAF_IMPORT(plain, cublasGemmStridedBatchedEx_64);
  SHEAF_IMPORT(plain, cublasGetStatusString);

  SHEAF_IMPORT(lt, cublasLtCreate);
  // The header's inline `Init` functions call these three. They describe a product on the stack, with no allocation.
  SHEAF_IMPORT(lt, cublasLtMatmulDescInit_internal);
  SHEAF_IMPORT(lt, cublasLtMatrixLayoutInit_internal);
  SHEAF_IMPORT(lt, cublasLtMatmulPreferenceInit_internal);
  SHEAF_IMPORT(lt, cublasLtMatmulDescSetAttribute);
  SHEAF_IMPORT(lt, cublasLtMatmulPreferenceSetAttribute);
  SHEAF_IMPORT(lt, cublasLtMatmulAlgoGetHeuristic);
  SHEAF_IMPORT(lt, cublasLtMatmul);
};

}  // namespace sheaf::detail::cu
