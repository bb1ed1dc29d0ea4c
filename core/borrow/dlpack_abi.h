#pragma once

// The layout of DLPack's structs. Distributions still ship a header from before the versioned one, so these stand in
// for it, under other names. The tests hold them to the real header and to NumPy.

#include <cstdint>

namespace sheaf::detail::dlpack {

enum class DeviceType : std::int32_t { cpu = 1, cuda = 2, cuda_host = 3, cuda_managed = 13 };
enum class TypeCode : std::uint8_t { integer = 0, unsigned_integer = 1, real = 2, bfloat = 4, boolean = 6 };

struct Type {
  bool operator==(const Type&) const = default;
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes = 1;
};

struct Array {
  void* data;
  DeviceType device_type;
  std::int32_t device_id;
  std::int32_t rank;
  Type type;
  const std::int64_t* shape;
  /// In elements. Null means row-major.
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  Array array;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr std::uint64_t read_only = 1;

  std::uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Array array;
};

}  // namespace sheaf::detail::dlpack
