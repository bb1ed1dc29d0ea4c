// The methods that only forward to a free function.

#include "core/base/axes.h"
#include "core/ops/map.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"
#include "sheaf/value.h"

namespace sheaf::detail::methods {

template <>
const Tensor& Methods<Tensor>::self() const {
  return static_cast<const Tensor&>(*this);
}

template <>
const Tensor& Methods<Value>::self() const {
  return static_cast<const Value&>(*this).tensor();
}

// clang-format off
#define SHEAF_METHOD(Result, name, parameters, ...) \
  template <class Self> Result Methods<Self>::name parameters const { return __VA_ARGS__; }

#define SHEAF_UNARY(name) SHEAF_METHOD(Tensor, name, (), sheaf::name(self()))
#define SHEAF_BINARY(name) SHEAF_METHOD(Tensor, name, (const Operand& other), sheaf::name(self(), other))
#define SHEAF_UNARY_WRITE(name) SHEAF_METHOD(Tensor, name##_, (), map_in_place(#name "_", MapOp::name, {self()}))
#define SHEAF_BINARY_WRITE(name) \
  SHEAF_METHOD(Tensor, name##_, (const Operand& other), map_in_place(#name "_", MapOp::name, {self(), other}))
SHEAF_UNARY_METHODS(SHEAF_UNARY)
SHEAF_BINARY_METHODS(SHEAF_BINARY)
SHEAF_UNARY_WRITES(SHEAF_UNARY_WRITE)
SHEAF_BINARY_WRITES(SHEAF_BINARY_WRITE)

SHEAF_METHOD(Tensor, detach, (), sheaf::detach(self()))
SHEAF_METHOD(Tensor, clone, (), sheaf::clone(self()))
SHEAF_METHOD(Tensor, contiguous, (), sheaf::contiguous(self()))
SHEAF_METHOD(Tensor, to, (Device device), sheaf::to(self(), device))
SHEAF_METHOD(Tensor, to, (DType dtype), sheaf::to(self(), dtype))
SHEAF_METHOD(Tensor, to, (Device device, DType dtype), sheaf::to(self(), device, dtype))
SHEAF_METHOD(Tensor, cpu, (), sheaf::to(self(), Device()))
SHEAF_METHOD(Tensor, cuda, (int index), sheaf::to(self(), Device::cuda(index)))
SHEAF_METHOD(Tensor, type_as, (const Tensor& other), sheaf::to(self(), other.device(), other.dtype()))

SHEAF_METHOD(Tensor, view, (const Shape& shape), sheaf::view(self(), shape))
SHEAF_METHOD(Tensor, reshape, (const Shape& shape), sheaf::reshape(self(), shape))
SHEAF_METHOD(Tensor, permute, (const Shape& dims), sheaf::permute(self(), dims))
SHEAF_METHOD(Tensor, expand, (const Shape& shape), sheaf::expand(self(), shape))
SHEAF_METHOD(Tensor, repeat, (const Shape& repeats), sheaf::repeat(self(), repeats))
SHEAF_METHOD(Tensor, view_as, (const Tensor& other), sheaf::view(self(), other.shape()))
SHEAF_METHOD(Tensor, reshape_as, (const Tensor& other), sheaf::reshape(self(), other.shape()))
SHEAF_METHOD(Tensor, expand_as, (const Tensor& other), sheaf::expand(self(), other.shape()))
SHEAF_METHOD(Tensor, flatten, (int start_dim, int end_dim), sheaf::flatten(self(), start_dim, end_dim))
SHEAF_METHOD(Tensor, unflatten, (int dim, const Shape& sizes), sheaf::unflatten(self(), dim, sizes))
SHEAF_METHOD(Tensor, squeeze, (), sheaf::squeeze(self()))
SHEAF_METHOD(Tensor, squeeze, (int dim), sheaf::squeeze(self(), dim))
SHEAF_METHOD(Tensor, unsqueeze, (int dim), sheaf::unsqueeze(self(), dim))
SHEAF_METHOD(Tensor, transpose, (int dim0, int dim1), sheaf::transpose(self(), dim0, dim1))
SHEAF_METHOD(Tensor, t, (), sheaf::t(self()))
SHEAF_METHOD(Tensor, mT, (), sheaf::transpose(self(), -2, -1))
SHEAF_METHOD(Tensor, narrow, (int dim, std::int64_t start, std::int64_t length),
             sheaf::narrow(self(), dim, start, length))
SHEAF_METHOD(Tensor, select, (int dim, std::int64_t index), sheaf::select(self(), dim, index))
SHEAF_METHOD(Tensor, diagonal, (std::int64_t offset, int dim1, int dim2), sheaf::diagonal(self(), offset, dim1, dim2))
SHEAF_METHOD(std::vector<Tensor>, split, (std::int64_t split_size, int dim), sheaf::split(self(), split_size, dim))
SHEAF_METHOD(std::vector<Tensor>, split, (const std::vector<std::int64_t>& sizes, int dim),
             sheaf::split_with_sizes(self(), sizes, dim))
SHEAF_METHOD(std::vector<Tensor>, chunk, (std::int64_t chunks, int dim), sheaf::chunk(self(), chunks, dim))
SHEAF_METHOD(std::vector<Tensor>, unbind, (int dim), sheaf::unbind(self(), dim))
SHEAF_METHOD(Tensor, repeat_interleave, (std::int64_t repeats, int dim), sheaf::repeat_interleave(self(), repeats, dim))
SHEAF_METHOD(Tensor, roll, (std::int64_t shift, int dim), sheaf::roll(self(), shift, dim))
SHEAF_METHOD(Tensor, flip, (const Dims& dims), sheaf::flip(self(), dims))
SHEAF_METHOD(Tensor, tril, (std::int64_t diagonal), sheaf::tril(self(), diagonal))
SHEAF_METHOD(Tensor, triu, (std::int64_t diagonal), sheaf::triu(self(), diagonal))

SHEAF_METHOD(Tensor, gather, (int dim, const Tensor& index), sheaf::gather(self(), dim, index))
SHEAF_METHOD(Tensor, index_select, (int dim, const Tensor& index), sheaf::index_select(self(), dim, index))
SHEAF_METHOD(Tensor, scatter, (int dim, const Tensor& index, const Operand& source),
             sheaf::scatter(self(), dim, index, source))
SHEAF_METHOD(Tensor, scatter_add, (int dim, const Tensor& index, const Tensor& source),
             sheaf::scatter_add(self(), dim, index, source))
SHEAF_METHOD(Tensor, nonzero, (), sheaf::nonzero(self()))
SHEAF_METHOD(Tensor, argsort, (int dim, SortOptions options), sheaf::argsort(self(), dim, options))
SHEAF_METHOD(ValuesAndIndices, sort, (int dim, SortOptions options), sheaf::sort(self(), dim, options))
SHEAF_METHOD(ValuesAndIndices, topk, (std::int64_t k, int dim, TopKOptions options),
             sheaf::topk(self(), k, dim, options))

SHEAF_METHOD(Tensor, clamp, (const Operand& min, const Operand& max), sheaf::clamp(self(), min, max))
SHEAF_METHOD(Tensor, clip, (const Operand& min, const Operand& max), sheaf::clamp(self(), min, max))
SHEAF_METHOD(Tensor, lerp, (const Operand& end, const Operand& weight), sheaf::lerp(self(), end, weight))
SHEAF_METHOD(Tensor, masked_fill, (const Tensor& mask, Scalar value), sheaf::masked_fill(self(), mask, value))
SHEAF_METHOD(Tensor, nan_to_num, (double nan), sheaf::nan_to_num(self(), nan))
SHEAF_METHOD(Tensor, logaddexp, (const Tensor& other), sheaf::logaddexp(self(), other))
SHEAF_METHOD(Tensor, max, (const Tensor& other), sheaf::max(self(), other))
SHEAF_METHOD(Tensor, min, (const Tensor& other), sheaf::min(self(), other))
SHEAF_METHOD(Tensor, matmul, (const Tensor& other), sheaf::matmul(self(), other))
SHEAF_METHOD(Tensor, mm, (const Tensor& other), sheaf::mm(self(), other))
SHEAF_METHOD(Tensor, bmm, (const Tensor& other), sheaf::bmm(self(), other))
SHEAF_METHOD(Tensor, dot, (const Tensor& other), sheaf::dot(self(), other))
SHEAF_METHOD(Tensor, cross, (const Tensor& other, int dim), sheaf::cross(self(), other, dim))

SHEAF_METHOD(Tensor, sum, (const Dims& dims, ReduceOptions options), sheaf::sum(self(), dims, options))
SHEAF_METHOD(Tensor, mean, (const Dims& dims, ReduceOptions options), sheaf::mean(self(), dims, options))
SHEAF_METHOD(Tensor, amax, (const Dims& dims, ReduceOptions options), sheaf::amax(self(), dims, options))
SHEAF_METHOD(Tensor, amin, (const Dims& dims, ReduceOptions options), sheaf::amin(self(), dims, options))
SHEAF_METHOD(Tensor, all, (const Dims& dims, ReduceOptions options), sheaf::all(self(), dims, options))
SHEAF_METHOD(Tensor, any, (const Dims& dims, ReduceOptions options), sheaf::any(self(), dims, options))
SHEAF_METHOD(Tensor, prod, (std::optional<int> dim, ReduceOptions options), sheaf::prod(self(), dim, options))
SHEAF_METHOD(Tensor, argmax, (std::optional<int> dim, ReduceOptions options), sheaf::argmax(self(), dim, options))
SHEAF_METHOD(Tensor, argmin, (std::optional<int> dim, ReduceOptions options), sheaf::argmin(self(), dim, options))
SHEAF_METHOD(Tensor, max, (), sheaf::max(self()))
SHEAF_METHOD(Tensor, min, (), sheaf::min(self()))
SHEAF_METHOD(ValuesAndIndices, max, (int dim, ReduceOptions options), sheaf::max(self(), dim, options))
SHEAF_METHOD(ValuesAndIndices, min, (int dim, ReduceOptions options), sheaf::min(self(), dim, options))
SHEAF_METHOD(Tensor, var, (const Dims& dims, VarianceOptions options), sheaf::var(self(), dims, options))
SHEAF_METHOD(Tensor, std, (const Dims& dims, VarianceOptions options), sheaf::stddev(self(), dims, options))
SHEAF_METHOD(Tensor, norm, (const NormOptions& options), sheaf::norm(self(), options))
SHEAF_METHOD(Tensor, logsumexp, (const Dims& dims, ReduceOptions options), sheaf::logsumexp(self(), dims, options))
SHEAF_METHOD(Tensor, quantile, (const Operand& q, std::optional<int> dim, const QuantileOptions& options),
             sheaf::quantile(self(), q, dim, options))
SHEAF_METHOD(Tensor, softmax, (int dim), sheaf::softmax(self(), dim))
SHEAF_METHOD(Tensor, log_softmax, (int dim), sheaf::log_softmax(self(), dim))
SHEAF_METHOD(Tensor, cumsum, (int dim), sheaf::cumsum(self(), dim))
SHEAF_METHOD(Tensor, cumprod, (int dim), sheaf::cumprod(self(), dim))
SHEAF_METHOD(bool, equal, (const Tensor& other), sheaf::equal(self(), other))

SHEAF_METHOD(Tensor, clamp_, (const Operand& min, const Operand& max),
             map_in_place("clamp_", MapOp::clamp, {self(), min, max}))
SHEAF_METHOD(Tensor, lerp_, (const Operand& end, const Operand& weight),
             map_in_place("lerp_", MapOp::lerp, {self(), end, weight}))
// clang-format on

template <class Self>
Tensor Methods<Self>::masked_fill_(const Tensor& mask, Scalar value) const {
  if (!broadcasts_to(mask.shape(), self().shape()))
    fail("masked_fill_: a mask of shape {} does not broadcast to {}", mask.shape(), self().shape());
  return self().copy_(sheaf::masked_fill(self(), mask, value));
}

template class Methods<Tensor>;
template class Methods<Value>;

}  // namespace sheaf::detail::methods
