#pragma once

// The readers among which `load` chooses.

#include "core/files/file.h"
#include "sheaf/files.h"

namespace sheaf::detail {

TensorDict load_safetensors(const InputFile& file, const LoadOptions& options);
Metadata load_safetensors_metadata(const InputFile& file);
TensorDict load_npy(const InputFile& file, const LoadOptions& options);
TensorDict load_npz(const InputFile& file, const LoadOptions& options);

}  // namespace sheaf::detail
