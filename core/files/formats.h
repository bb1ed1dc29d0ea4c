#pragma once

// The readers among which `load` chooses.

#include "core/files/file.h"
#include "sheaf/files.h"

namespace sheaf::detail {

class Archive;

enum class Format : std::uint8_t { safetensors, npy, zip, legacy_torch, json, onnx, unknown };

/// Throws for what it knows and cannot read, with the remedy.
Format format_of(const InputFile& file);

/// For a file that another holds or names. It may not itself hold or name others.
TensorDict load_inner(const InputFile& file, const LoadOptions& options);

TensorDict load_safetensors(const InputFile& file, const LoadOptions& options);
Metadata load_safetensors_metadata(const InputFile& file);
TensorDict load_npy(const InputFile& file, const LoadOptions& options);
TensorDict load_npz(const Archive& archive, const LoadOptions& options);
/// `folder` is that of the archive's "data.pkl", and is empty or ends in a slash.
TensorDict load_torch(const Archive& archive, std::string_view folder, const LoadOptions& options);
TensorDict load_legacy_torch(const InputFile& file, const LoadOptions& options);
TensorDict load_bundle(const Archive& archive, const LoadOptions& options);
TensorDict load_shards(const InputFile& index, const std::string& path, const LoadOptions& options);

/// Sets an entry under a name that another program chose. One that is taken, or leads through a leaf, is changed.
void add_foreign_entry(TensorDict& td, std::string name, Value value);

}  // namespace sheaf::detail
