#pragma once

// PyTorch's tensors, and NumPy's arrays and numbers, from the calls that would rebuild them.

#include <map>
#include <optional>

#include "core/files/array.h"
#include "core/files/torch/pickle.h"

namespace sheaf::detail {

/// What a reference in a pickle says of a storage, whose bytes lie elsewhere in the file.
struct StorageReference {
  explicit StorageReference(const Pickled& reference);

  std::string_view key;
  /// Null for one that sheaf lacks.
  const StoredType* type = nullptr;
  std::uint64_t bytes = 0;
  /// An old PyTorch may refer to a part of one, which starts at this element.
  std::int64_t first = 0;
};

/// Reads the storage with this key as such an array, or throws.
using StorageReader = std::function<Tensor(std::string_view key, StoredArray array)>;

class PickledArrays {
 public:
  PickledArrays(StorageReader read_storage, const LoadOptions& options)
      : read_storage_(std::move(read_storage)), options_(options) {}

  /// Nothing if it is no array, or one that sheaf has no form for. An object that comes again gives the same tensor.
  std::optional<Value> find(const Pickled& object);

 private:
  std::optional<Value> make(std::string_view maker, const Pickled& arguments, const Pickled* state);
  std::optional<Value> make_tensor(const Pickled& arguments, bool names_type);
  std::optional<Value> make_array(const Pickled& type, const Shape& shape, bool is_column_major, const Pickled& data);
  Tensor storage(const StorageReference& reference, const StoredType& type);
  void count(double bytes);

  StorageReader read_storage_;
  const LoadOptions& options_;
  std::map<std::pair<std::string_view, const StoredType*>, Tensor> storages_;
  std::map<const Pickled*, Tensor> made_;
  std::map<std::string_view::const_pointer, int> uses_;
  double repeated_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace sheaf::detail
