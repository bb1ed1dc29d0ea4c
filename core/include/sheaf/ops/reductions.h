#pragma once

#include <optional>

#include "sheaf/ops/indexing.h"

namespace sheaf {

/// Integers and bools give i64.
Tensor sum(const Tensor& x, const Dims& dims = {}, ReduceOptions options = {});
/// Over all elements, or along one axis. Integers and bools give i64.
Tensor prod(const Tensor& x, std::optional<int> dim = {}, ReduceOptions options = {});
Tensor mean(const Tensor& x, const Dims& dims = {}, ReduceOptions options = {});
Tensor var(const Tensor& x, const Dims& dims = {}, VarianceOptions options = {});
/// PyTorch's `std`. Where it is 0, so is its gradient.
Tensor stddev(const Tensor& x, const Dims& dims = {}, VarianceOptions options = {});
/// By default the Euclidean norm of all elements. Where it is 0, so is its gradient.
Tensor norm(const Tensor& x, const NormOptions& options = {});

struct NormalizeOptions {
  double p = 2;
  Dims dim = 1;
  double eps = 1e-12;
};

/// `x` over its norm along `dim`, or over `eps` if that is larger.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});
void normalize(const Tensor&, detail::Number auto, auto...) = delete;  // Write normalize(x, {.p = 2, .dim = -1}).

/// `log(sum(exp(x)))`, with no overflow.
Tensor logsumexp(const Tensor& x, const Dims& dims, ReduceOptions options = {});
/// `exp(x)` over its sum along `dim`, and the logarithm of that.
Tensor softmax(const Tensor& x, int dim);
Tensor log_softmax(const Tensor& x, int dim);

/// NaN wins. Ties share the gradient evenly.
Tensor amax(const Tensor& x, const Dims& dims = {}, ReduceOptions options = {});
Tensor amin(const Tensor& x, const Dims& dims = {}, ReduceOptions options = {});
/// Over all elements.
Tensor max(const Tensor& x);
Tensor min(const Tensor& x);
/// Along one axis, with the first position of the extreme, which gets the whole gradient.
ValuesAndIndices max(const Tensor& x, int dim, ReduceOptions options = {});
ValuesAndIndices min(const Tensor& x, int dim, ReduceOptions options = {});
/// `maximum` and `minimum`.
Tensor max(const Tensor& a, const Tensor& b);
Tensor min(const Tensor& a, const Tensor& b);
void max(const Tensor& x, std::floating_point auto other) = delete;  // A real is no axis: write maximum(x, other).
void min(const Tensor& x, std::floating_point auto other) = delete;  // A real is no axis: write minimum(x, other).

/// The first position of the extreme, or of NaN. Without `dim`, in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<int> dim = {}, ReduceOptions options = {});
Tensor argmin(const Tensor& x, std::optional<int> dim = {}, ReduceOptions options = {});

/// Whether all, or any, elements are non-zero.
Tensor all(const Tensor& x, const Dims& dims = {}, ReduceOptions options = {});
Tensor any(const Tensor& x, const Dims& dims = {}, ReduceOptions options = {});

/// True for the same shape and the same values. Waits for the device.
bool equal(const Tensor& a, const Tensor& b);

struct ToleranceOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// True when `|a - b| <= atol + rtol * |b|` everywhere. Waits for the device.
bool allclose(const Tensor& a, const Tensor& b, ToleranceOptions options = {});

}  // namespace sheaf
