#pragma once

#include <initializer_list>
#include <vector>

#include "sheaf/tensor.h"

namespace sheaf {

/// Joins tensors along an axis that they have.
Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);
Tensor cat(std::initializer_list<Tensor> tensors, int dim = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int dim = 0);
Tensor stack(std::initializer_list<Tensor> tensors, int dim = 0);

/// A copy with `x` tiled `repeats[i]` times along axis `i`. Extra entries add leading axes.
Tensor repeat(const Tensor& x, const Shape& repeats);

/// A copy with each position along `dim` repeated `repeats` times in a row.
Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, int dim);
/// A copy moved `shift` places along `dim`, with what falls off one end coming in at the other.
Tensor roll(const Tensor& x, std::int64_t shift, int dim);

struct PadOptions {
  /// The result is [sequences, time, ...], not [time, sequences, ...].
  bool batch_first = false;
  double padding_value = 0;
};

/// Stacks sequences that differ in their first axis, and fills the shorter ones up at the end.
Tensor pad_sequence(const std::vector<Tensor>& sequences, PadOptions options = {});

/// Views of `split_size` along `dim`; the last may be shorter.
std::vector<Tensor> split(const Tensor& x, std::int64_t split_size, int dim = 0);
/// Views of the given sizes, which add up to the size of `dim`.
std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& sizes, int dim = 0);
/// At most `chunks` views of equal size; the last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, int dim = 0);
/// One view for each position along `dim`, without that axis.
std::vector<Tensor> unbind(const Tensor& x, int dim = 0);

}  // namespace sheaf
