#include "core/jobs/kinds.h"

#include "core/kernels/scalar_functors.h"

namespace sheaf::detail {

namespace {

#define SHEAF_NAME(Functor, name) #name,
constexpr const char* fused_names[] = {SHEAF_FUSED_OPS(SHEAF_NAME)};
constexpr const char* row_names[] = {SHEAF_ROW_OPS(SHEAF_NAME)};
#undef SHEAF_NAME
constexpr const char* reduce_names[] = {"sum", "sum_squares", "max", "min", "argmax", "argmin", "prod"};
constexpr const char* product_names[] = {"matmul", "matmul+relu", "matmul+tanh"};
constexpr const char* biased_names[] = {"matmul+bias", "matmul+bias+relu", "matmul+bias+tanh"};
constexpr const char* index_names[] = {"index_read", "index_write", "index_add"};
constexpr const char* gamma_names[] = {"lgamma", "polygamma", "gamma_sample", "gamma_sample_grad"};
constexpr const char* random_names[] = {"rand", "randn", "randint"};

}  // namespace

#define SHEAF_TRAITS(F, name) \
  {#name, F::inputs, F::domain, {F::gradients.first, F::gradients.second, F::gradients.third}},
constexpr MapTraits scalar_math::map_traits[] = {SHEAF_MAP_OPS(SHEAF_TRAITS)};
#undef SHEAF_TRAITS

const char* name_of(FusedOp op) { return fused_names[static_cast<int>(op)]; }
const char* name_of(RowOp op) { return row_names[static_cast<int>(op)]; }
const char* Reduce::name() const { return reduce_names[static_cast<int>(op)]; }
const char* Gemm::name() const { return (bias.data ? biased_names : product_names)[static_cast<int>(activation)]; }
const char* Indexed::name() const { return index_names[static_cast<int>(mode)]; }
const char* Gamma::name() const { return gamma_names[static_cast<int>(op)]; }
const char* Random::name() const { return random_names[static_cast<int>(distribution)]; }

Map Gemm::activation_pass() const {
  Map pass{activation == Activation::relu ? MapOp::relu : MapOp::tanh, compute_type(dtype), Loop(device, m * n)};
  pass.loop.add_line(c, dtype);
  pass.loop.add_line(c, dtype);
  return pass;
}

}  // namespace sheaf::detail
