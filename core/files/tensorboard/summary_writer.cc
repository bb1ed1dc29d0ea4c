#include "sheaf/summary_writer.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>

#include "core/base/context.h"
#include "core/files/json.h"
#include "core/files/tensorboard/events.h"
#include "core/jobs/backend.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

EventTime now_at(std::int64_t step) {
  return {std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(), step};
}

/// TensorBoard would give up on the rest of the file.
void check_utf8(const char* op, const std::string& text) {
  with_context([&] { checked_text(text); }, [&](const char* cause) { return fmt::format("{}: {}", op, cause); });
}

/// TensorBoard reads a folder's files in the order of their names.
std::string new_log_name() {
  static std::atomic<int> count = 0;
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  return fmt::format("events.out.tfevents.{:.6f}.{}.{}.{}", now_at(0).wall_time, host, getpid(), count++);
}

}  // namespace

class SummaryWriter::Log {
 public:
  using Encode = std::function<std::string(const Tensor& on_host)>;

  explicit Log(const std::string& folder)
      : path_(folder + "/" + new_log_name()), file_(with_path("SummaryWriter", folder, [&] {
          if (folder.empty()) fail("the folder has no name");
          return AppendedFile(path_);
        })) {}

  ~Log() {
    try {
      write_arrived(true);
    } catch (const Error&) {
      return;
    }
  }

  /// `source` may be undefined.
  void add(const char* op, const std::string& tag, const Tensor& source, Encode encode) {
    if (is_capturing())
      fail("{}: a replay would not log; set the value in the step's TensorDict, and log it afterwards", op);
    check_utf8(op, tag);
    Pending record;
    if (source.defined() && source.device().is_cuda()) {
      record = {std::move(encode), to(source.detach(), Device(), {.non_blocking = true}), stamp(source.device())};
    } else {
      record.encode = [bytes = encode(source)](const Tensor& /*on_host*/) { return bytes; };
    }
    {
      const std::lock_guard lock(mutex_);
      pending_.push_back(std::move(record));
    }
    write_arrived(false);
  }

  /// In their order. One that cannot be written stays for the next try.
  void write_arrived(bool waits) {
    const std::lock_guard lock(mutex_);
    for (; !pending_.empty(); pending_.pop_front()) {
      const Pending& record = pending_.front();
      if (record.arrival && waits) record.arrival->seconds_since(*record.arrival);
      if (record.arrival && !waits && !record.arrival->has_come()) return;
      with_path("SummaryWriter", path_, [&] { file_.append(record.encode(record.on_host)); });
    }
  }

 private:
  struct Pending {
    Encode encode;
    Tensor on_host;
    std::unique_ptr<Stamp> arrival;
  };

  std::string path_;
  AppendedFile file_;
  std::mutex mutex_;
  std::deque<Pending> pending_;
};

SummaryWriter::SummaryWriter(const FilePath& folder, const SummaryOptions& options)
    : log_(std::make_unique<Log>(folder.string())) {
  log_->add("SummaryWriter", "", {}, [&](const Tensor& /*on_host*/) {
    const std::string restart = options.purge_step ? restart_record(now_at(*options.purge_step)) : "";
    // Twice, since TensorBoard takes the first that it meets in a folder for the start of the run.
    return version_record(now_at(0)) + restart + restart;
  });
}

SummaryWriter::SummaryWriter(SummaryWriter&&) noexcept = default;
SummaryWriter& SummaryWriter::operator=(SummaryWriter&&) noexcept = default;
SummaryWriter::~SummaryWriter() = default;

SummaryWriter::Log& SummaryWriter::log() const {
  if (log_ == nullptr) fail("SummaryWriter: it has been moved from");
  return *log_;
}

void SummaryWriter::add_scalar(const std::string& tag, const Operand& value, std::int64_t step) {
  const Tensor source = value.tensor() != nullptr ? *value.tensor() : scalar(value.number().as<double>());
  if (source.numel() != 1)
    fail(R"(add_scalar: "{}" has shape {}, but must be one number; log its mean(), or a histogram)", tag,
         source.shape());
  log().add("add_scalar", tag, source, [tag, time = now_at(step)](const Tensor& x) {
    return scalar_record(time, tag, static_cast<float>(x.item<double>()));
  });
}

void SummaryWriter::add_histogram(const std::string& tag, const Tensor& values, std::int64_t step) {
  if (values.numel() == 0) fail(R"(add_histogram: "{}" has no values, with shape {})", tag, values.shape());
  log().add("add_histogram", tag, values,
            [tag, time = now_at(step)](const Tensor& x) { return histogram_record(time, tag, x.to_vector<double>()); });
}

void SummaryWriter::add_text(const std::string& tag, const std::string& text, std::int64_t step) {
  check_utf8("add_text", text);
  log().add("add_text", tag, {}, [&](const Tensor& /*on_host*/) { return text_record(now_at(step), tag, text); });
}

void SummaryWriter::flush() { log().write_arrived(true); }

}  // namespace sheaf
