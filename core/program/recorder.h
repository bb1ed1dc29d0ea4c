#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/program/program.h"

namespace sheaf::detail {

/// Writes down a thread's jobs on one device, as a Program.
class Recorder final : public Observer {
 public:
  explicit Recorder(Device device) : program_{device} {}

  void on_job(const Job& job) override;
  /// Also for the run's inputs, which are made before it.
  void on_new(Storage& storage) override;
  void on_stream() override;
  void on_launch(const char* /*kernel*/, bool /*is_packed*/) override { ++launches; }

  /// Call once the run's temporaries are gone.
  Program finish();

  /// What the function did on the device that is no job, if anything. A program would leave that out.
  const char* unseen_work = nullptr;
  std::int64_t launches = 0;

 private:
  struct Block {
    std::weak_ptr<void> lifetime;
    std::size_t buffer;
  };

  void note_loan(const Lend& loan);
  void take_number();
  void add(const Job& job);

  Program program_;
  /// By real address, the storage that was there last.
  std::map<Place, Block> blocks_;
  /// A tensor of one element, which the host is about to fill.
  std::optional<Lend> number_;
};

}  // namespace sheaf::detail
