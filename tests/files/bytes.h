#pragma once

// Files as strings, for tests that build or damage them.

#include <sheaf/files.h>

#include <fstream>

#include "tests/support/scratch.h"

namespace sheaf::test {

inline std::string contents(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

/// Errors call the file "given.bin".
inline TensorDict load_bytes(const std::string& bytes, const LoadOptions& options = {}) {
  const ScratchFolder folder;
  std::ofstream(folder / "given.bin", std::ios::binary) << bytes;
  return load(folder / "given.bin", options);
}

inline std::string npy_with(const std::string& header, const std::string& data = "") {
  const auto length = static_cast<std::uint32_t>(header.size());
  return std::string("\x93NUMPY\2\0", 8) + std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         data;
}

}  // namespace sheaf::test
