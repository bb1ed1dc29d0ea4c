#pragma once

// A zip archive, as libzip reads it.

#include <zip.h>

#include <vector>

#include "core/files/array.h"

namespace sheaf::detail {

class Archive {
 public:
  /// Checks that the file can bear out the sizes in its directory.
  explicit Archive(const InputFile& file);

  /// Without folders, and without what archivers add when a person packs the files again.
  const std::vector<zip_stat_t>& entries() const { return entries_; }

  /// A member, open at its start.
  class Reader {
   public:
    Reader(const Archive& archive, const zip_stat_t& entry);

    ByteStream stream();
    /// After the last byte. It compares the checksum.
    void finish();

   private:
    std::size_t read_some(void* out, std::size_t most);

    std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
  };

 private:
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive_;
  std::vector<zip_stat_t> entries_;
};

/// Throws if compressed members would take `bytes`, and that is over the limit.
void check_decompressed(double bytes, const LoadOptions& options);

}  // namespace sheaf::detail
