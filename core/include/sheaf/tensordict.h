#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sheaf/containers.h"
#include "sheaf/key.h"
#include "sheaf/tensor.h"

namespace sheaf {

struct KeyOptions {
  /// Goes into children, and gives paths.
  bool include_nested = false;
  /// Leaves out the children themselves.
  bool leaves_only = false;
};

/// An ordered tree of tensors whose shapes all start with one batch size. A child may have more batch axes than its
/// parent. Other values are either one for the whole batch or one per row.
///
/// A copy has its own tree and shares the tensors. So the methods that change the tree need an lvalue, while those
/// that write to the tensors are `const`. Entries pair by key, never by position. A refused call changes nothing.
class TensorDict {
 public:
  TensorDict() = default;
  /// `TensorDict({{"obs", obs}, {"next/obs", next}}, {rows})`.
  TensorDict(std::initializer_list<Item> items, const Shape& batch_size = {});
  TensorDict(const TensorDict&) = default;
  TensorDict(TensorDict&&) noexcept = default;
  /// `td[rows] = other` would assign to a temporary, so it does not compile: use `set_at`.
  TensorDict& operator=(const TensorDict&) & = default;
  TensorDict& operator=(TensorDict&&) & noexcept = default;
  ~TensorDict() = default;

  Shape batch_size() const { return batch_size_; }
  int batch_dims() const { return batch_size_.size(); }
  /// The number of rows: the product of the batch size.
  std::int64_t numel() const { return batch_size_.numel(); }
  /// The entries must already fit it. Children with fewer batch axes get it too.
  void set_batch_size(const Shape& batch_size) &;

  // Reading. The error for a missing key suggests the nearest one.

  /// A tensor. `td["k"] = x` does not compile: use `set`.
  Tensor operator[](const Key& key) const;
  /// A nested TensorDict.
  TensorDict child(const Key& key) const;
  /// Any entry. One with a value per row gives a List of them.
  Value get(const Key& key) const;
  Value get(const Key& key, Value fallback) const;
  /// A non-tensor entry of either kind, as one value per row in row-major order.
  List rows(const Key& key) const;
  bool contains(const Key& key) const;
  bool empty() const { return entries_.empty(); }
  Keys keys(KeyOptions options = {}) const;
  std::vector<Item> items(KeyOptions options = {}) const;

  // Changing the tree

  /// Adds or replaces an entry, and makes the children on its path. A Dict becomes a child. A value that is not a
  /// tensor counts for the whole batch.
  TensorDict& set(const Key& key, Value value) &;
  /// Sets one value per row, in row-major order.
  TensorDict& set_rows(const Key& key, List values) &;
  /// Sets every entry of `other`, and merges children.
  TensorDict& update(const TensorDict& other) &;
  void erase(const Key& key) &;
  Value pop(const Key& key) &;
  TensorDict& rename_key_(const Key& old_key, const Key& new_key) &;

  // New trees over the same tensors

  TensorDict select(const Keys& keys) const;
  /// Keys that are absent are ignored.
  TensorDict exclude(const Keys& keys) const;
  /// One level, with each path's names joined by `separator`.
  TensorDict flatten_keys(std::string_view separator = ".") const;
  TensorDict unflatten_keys(std::string_view separator = ".") const;

  // The batch axes. These work as they do on a tensor whose shape is the batch size.

  template <detail::Integer T>
  TensorDict operator[](T position) const {
    return (*this)[Index(position)];
  }
  TensorDict operator[](const Index& index) const;
  TensorDict operator[](std::initializer_list<Index> indices) const;
  TensorDict index(std::span<const Index> indices) const;
  /// Python's `td[indices] = values`, in place. `values` needs every key that this has; a new one starts as zeros, or
  /// as none, in the other rows. Tensors are converted and moved as needed.
  TensorDict& set_at(const Index& index, const TensorDict& values) &;
  TensorDict& set_at(std::initializer_list<Index> indices, const TensorDict& values) &;
  TensorDict gather(int dim, const Tensor& index) const;

  TensorDict reshape(const Shape& batch_size) const;
  TensorDict flatten(int start_dim = 0, int end_dim = -1) const;
  TensorDict permute(const Shape& dims) const;
  TensorDict transpose(int dim0, int dim1) const;
  TensorDict squeeze() const;
  TensorDict squeeze(int dim) const;
  TensorDict unsqueeze(int dim) const;
  TensorDict expand(const Shape& batch_size) const;

  std::vector<TensorDict> split(std::int64_t split_size, int dim = 0) const;
  std::vector<TensorDict> split_with_sizes(const std::vector<std::int64_t>& sizes, int dim = 0) const;
  std::vector<TensorDict> chunk(std::int64_t chunks, int dim = 0) const;
  std::vector<TensorDict> unbind(int dim = 0) const;

  // Every tensor

  /// The same tree with `function` of each tensor, which keeps the batch axes.
  TensorDict apply(const std::function<Tensor(const Tensor&)>& function) const;
  /// The same, with the tensor of each key in `other` as the second argument.
  TensorDict apply(const std::function<Tensor(const Tensor&, const Tensor&)>& function, const TensorDict& other) const;
  TensorDict clone() const;
  TensorDict detach() const;
  TensorDict to(Device device) const;
  /// Converts the floating-point tensors only.
  TensorDict to(DType dtype) const;
  TensorDict cpu() const { return to(Device()); }
  /// A detached copy whose tensors all lie in one buffer, so that `to(device)` is one transfer.
  TensorDict consolidate() const;

  // Writing to every tensor. A TensorDict operand has the same keys; a tensor broadcasts over the batch axes.

  /// Copies each tensor of `other` into the one of its key, which must exist.
  void update_(const TensorDict& other) const;
  void zero_() const;
  void add_(const TensorDict& other) const;
  void add_(const Operand& other) const;
  void sub_(const TensorDict& other) const;
  void sub_(const Operand& other) const;
  void mul_(const TensorDict& other) const;
  void mul_(const Operand& other) const;
  void div_(const TensorDict& other) const;
  void div_(const Operand& other) const;
  /// Tensors that are not floating point, such as counters, are copied from `end`.
  void lerp_(const TensorDict& end, const Operand& weight) const;

 private:
  friend detail::ValueAccess;
  Dict entries_;
  Shape batch_size_;
};

/// These join the entries key by key. A whole-batch value on which the parts differ becomes one per row.
TensorDict cat(const std::vector<TensorDict>& parts, int dim = 0);
TensorDict cat(std::initializer_list<TensorDict> parts, int dim = 0);
TensorDict stack(const std::vector<TensorDict>& parts, int dim = 0);
TensorDict stack(std::initializer_list<TensorDict> parts, int dim = 0);

/// Arithmetic on every tensor. Other entries come from the first TensorDict.
TensorDict operator-(const TensorDict& x);
TensorDict operator+(const TensorDict& a, const TensorDict& b);
TensorDict operator+(const TensorDict& a, const Operand& b);
TensorDict operator+(const Operand& a, const TensorDict& b);
TensorDict operator-(const TensorDict& a, const TensorDict& b);
TensorDict operator-(const TensorDict& a, const Operand& b);
TensorDict operator-(const Operand& a, const TensorDict& b);
TensorDict operator*(const TensorDict& a, const TensorDict& b);
TensorDict operator*(const TensorDict& a, const Operand& b);
TensorDict operator*(const Operand& a, const TensorDict& b);
TensorDict operator/(const TensorDict& a, const TensorDict& b);
TensorDict operator/(const TensorDict& a, const Operand& b);
TensorDict operator/(const Operand& a, const TensorDict& b);

/// The tree, with the type, shape and device of each tensor.
std::string to_string(const TensorDict& td);
std::ostream& operator<<(std::ostream& out, const TensorDict& td);

}  // namespace sheaf

// A Value can hold a TensorDict and the reverse, so neither header is complete without the other.
#include "sheaf/value.h"
