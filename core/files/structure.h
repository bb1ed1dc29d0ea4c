#pragma once

// What a safetensors file cannot say by itself: nesting, order, batch sizes, ties and non-tensor entries. It goes in
// the metadata, as the JSON that docs/files.md describes.

#include <string>

#include "sheaf/tensordict.h"

namespace sheaf::detail {

inline constexpr const char* structure_key = "sheaf";

/// Returns the text, and sets each tensor in `tensors` under its name in the file.
std::string encode_structure(const TensorDict& td, Dict& tensors);

/// Puts `tensors` in their places. Those that `text` does not mention, or all if it is null, go by their names.
TensorDict decode_structure(const std::string* text, const Dict& tensors);

}  // namespace sheaf::detail
