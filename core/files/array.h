#pragma once

// An array of numbers as a file holds it, in any of the formats, and how it becomes a tensor.

#include <span>
#include <string_view>

#include "core/files/file.h"
#include "sheaf/files.h"

namespace sheaf::detail {

struct StoredType {
  /// PyTorch has a name for the type, and for most a class of storage.
  std::string_view safetensors_name, numpy_name, torch_name, storage_name;
  int onnx_code;
  DType dtype;
  std::size_t size;
  /// Null where the stored bytes are those of `dtype` already.
  void (*widen)(const char* stored, void* out, std::size_t count) = nullptr;
};

/// The first eight are in the order of DType.
std::span<const StoredType> stored_types();

struct StoredArray {
  const StoredType* type = nullptr;
  Shape shape = {};
  bool is_big_endian = false;
  /// Fortran's order.
  bool is_column_major = false;

  std::uint64_t bytes() const { return static_cast<std::uint64_t>(shape.numel()) * type->size; }
};

ByteStream stream_from(const InputFile& file, std::uint64_t offset);
/// The caller has checked that there are enough.
ByteStream stream_from(std::string_view bytes);

/// A contiguous tensor. It converts in small pieces, so it needs little more memory than the result.
Tensor read_array(const StoredArray& array, const ByteStream& stream, Device device);

/// Takes arrays from a file that holds them uncompressed: by mapping, where that is asked for and possible.
class ArraySource {
 public:
  ArraySource(const InputFile& file, const LoadOptions& options);

  /// The caller has checked that the array lies within the file.
  Tensor at(std::uint64_t offset, const StoredArray& array) const;

 private:
  const InputFile& file_;
  Device device_;
  std::shared_ptr<void> mapping_;
};

}  // namespace sheaf::detail
