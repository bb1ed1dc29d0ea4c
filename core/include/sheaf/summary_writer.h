#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "sheaf/files.h"

namespace sheaf {

struct SummaryOptions {
  /// For a run that resumes: it asks TensorBoard to hide what earlier logs in the folder have from this step on.
  std::optional<std::int64_t> purge_step = {};
};

/// Writes a log that TensorBoard reads. Each record goes to the file as it is added, so a killed run loses none. A
/// GPU's tensor is the exception: it is copied without a wait, and written by the first later call that finds it has
/// arrived. Threads may share a writer. It cannot be part of a captured step.
class SummaryWriter {
 public:
  /// Makes the folder if need be, and a new file in it.
  explicit SummaryWriter(const FilePath& folder, const SummaryOptions& options = {});
  SummaryWriter(SummaryWriter&&) noexcept;
  SummaryWriter& operator=(SummaryWriter&&) noexcept;
  /// Flushes, but cannot report a failure.
  ~SummaryWriter();

  /// A number, or a tensor with one element.
  void add_scalar(const std::string& tag, const Operand& value, std::int64_t step = 0);
  /// In 30 equal bins. It leaves out values that are not finite.
  void add_histogram(const std::string& tag, const Tensor& values, std::int64_t step = 0);
  /// TensorBoard shows it as Markdown.
  void add_text(const std::string& tag, const std::string& text, std::int64_t step = 0);

  /// Waits for the tensors that are still on their way, and writes them.
  void flush();

 private:
  class Log;
  Log& log() const;

  std::unique_ptr<Log> log_;
};

}  // namespace sheaf
