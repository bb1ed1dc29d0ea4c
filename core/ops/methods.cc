// The methods of Tensor that only forward to a free function.

#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

Tensor Tensor::detach() const { return sheaf::detach(*this); }
Tensor Tensor::clone() const { return sheaf::clone(*this); }
Tensor Tensor::contiguous() const { return sheaf::contiguous(*this); }
Tensor Tensor::to(Device device) const { return sheaf::to(*this, device); }
Tensor Tensor::to(DType dtype) const { return sheaf::to(*this, dtype); }
Tensor Tensor::to(Device device, DType dtype) const { return sheaf::to(*this, device, dtype); }
Tensor Tensor::cpu() const { return sheaf::to(*this, Device()); }

Tensor Tensor::view(const Shape& shape) const { return sheaf::view(*this, shape); }
Tensor Tensor::reshape(const Shape& shape) const { return sheaf::reshape(*this, shape); }
Tensor Tensor::flatten(int start_dim, int end_dim) const { return sheaf::flatten(*this, start_dim, end_dim); }
Tensor Tensor::squeeze() const { return sheaf::squeeze(*this); }
Tensor Tensor::squeeze(int dim) const { return sheaf::squeeze(*this, dim); }
Tensor Tensor::unsqueeze(int dim) const { return sheaf::unsqueeze(*this, dim); }
Tensor Tensor::permute(const Shape& dims) const { return sheaf::permute(*this, dims); }
Tensor Tensor::transpose(int dim0, int dim1) const { return sheaf::transpose(*this, dim0, dim1); }
Tensor Tensor::t() const { return sheaf::t(*this); }
Tensor Tensor::expand(const Shape& shape) const { return sheaf::expand(*this, shape); }
Tensor Tensor::repeat(const Shape& repeats) const { return sheaf::repeat(*this, repeats); }
Tensor Tensor::narrow(int dim, std::int64_t start, std::int64_t length) const {
  return sheaf::narrow(*this, dim, start, length);
}
Tensor Tensor::select(int dim, std::int64_t index) const { return sheaf::select(*this, dim, index); }
std::vector<Tensor> Tensor::split(std::int64_t split_size, int dim) const {
  return sheaf::split(*this, split_size, dim);
}
std::vector<Tensor> Tensor::chunk(std::int64_t chunks, int dim) const { return sheaf::chunk(*this, chunks, dim); }
std::vector<Tensor> Tensor::unbind(int dim) const { return sheaf::unbind(*this, dim); }
Tensor Tensor::gather(int dim, const Tensor& index) const { return sheaf::gather(*this, dim, index); }
Tensor Tensor::index_select(int dim, const Tensor& index) const { return sheaf::index_select(*this, dim, index); }
Tensor Tensor::operator[](const Index& index) const { return sheaf::index(*this, {&index, 1}); }
Tensor Tensor::operator[](std::initializer_list<Index> indices) const { return sheaf::index(*this, indices); }

Tensor Tensor::abs() const { return sheaf::abs(*this); }
Tensor Tensor::exp() const { return sheaf::exp(*this); }
Tensor Tensor::log() const { return sheaf::log(*this); }
Tensor Tensor::sqrt() const { return sheaf::sqrt(*this); }
Tensor Tensor::square() const { return sheaf::square(*this); }
Tensor Tensor::tanh() const { return sheaf::tanh(*this); }
Tensor Tensor::sigmoid() const { return sheaf::sigmoid(*this); }
Tensor Tensor::relu() const { return sheaf::relu(*this); }
Tensor Tensor::pow(const Operand& exponent) const { return sheaf::pow(*this, exponent); }
Tensor Tensor::clamp(const Operand& min, const Operand& max) const { return sheaf::clamp(*this, min, max); }
Tensor Tensor::clamp_min(const Operand& min) const { return sheaf::clamp_min(*this, min); }
Tensor Tensor::clamp_max(const Operand& max) const { return sheaf::clamp_max(*this, max); }
Tensor Tensor::masked_fill(const Tensor& mask, Scalar value) const { return sheaf::masked_fill(*this, mask, value); }
Tensor Tensor::matmul(const Tensor& other) const { return sheaf::matmul(*this, other); }

Tensor Tensor::sum(const Dims& dims, ReduceOptions options) const { return sheaf::sum(*this, dims, options); }
Tensor Tensor::mean(const Dims& dims, ReduceOptions options) const { return sheaf::mean(*this, dims, options); }
Tensor Tensor::amax(const Dims& dims, ReduceOptions options) const { return sheaf::amax(*this, dims, options); }
Tensor Tensor::amin(const Dims& dims, ReduceOptions options) const { return sheaf::amin(*this, dims, options); }
Tensor Tensor::max() const { return sheaf::max(*this); }
Tensor Tensor::min() const { return sheaf::min(*this); }
Tensor Tensor::argmax(std::optional<int> dim, ReduceOptions options) const {
  return sheaf::argmax(*this, dim, options);
}
Tensor Tensor::argmin(std::optional<int> dim, ReduceOptions options) const {
  return sheaf::argmin(*this, dim, options);
}
Tensor Tensor::all(const Dims& dims, ReduceOptions options) const { return sheaf::all(*this, dims, options); }
Tensor Tensor::any(const Dims& dims, ReduceOptions options) const { return sheaf::any(*this, dims, options); }
Tensor Tensor::var(const Dims& dims, VarianceOptions options) const { return sheaf::var(*this, dims, options); }
Tensor Tensor::std(const Dims& dims, VarianceOptions options) const { return sheaf::stddev(*this, dims, options); }
Tensor Tensor::norm(const NormOptions& options) const { return sheaf::norm(*this, options); }
Tensor Tensor::logsumexp(const Dims& dims, ReduceOptions options) const {
  return sheaf::logsumexp(*this, dims, options);
}
Tensor Tensor::softmax(int dim) const { return sheaf::softmax(*this, dim); }
Tensor Tensor::log_softmax(int dim) const { return sheaf::log_softmax(*this, dim); }
Tensor Tensor::cumsum(int dim) const { return sheaf::cumsum(*this, dim); }

}  // namespace sheaf
