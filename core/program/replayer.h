#pragma once

#include <list>
#include <memory>
#include <string>

#include "core/program/recording.h"

namespace sheaf::detail {

/// Keeps a function's recordings, and finds the one for each call.
class Replayer : Immovable {
 public:
  Replayer(Device device, const CaptureOptions& options) : device_(device), options_(options) {}

  /// If not, just call the function. Inside another captured step, it then becomes part of that one's recording.
  bool is_wanted() const;
  /// Returns the recording that took the step, if that is kept.
  StepRecording* step(const StepRecording::Function& function, TensorDict& td);
  void forget() { recordings_.clear(); }

  std::int64_t replays() const { return replays_; }
  CapturePlan plan() const;

 private:
  using Recordings = std::list<StepRecording>;

  /// What has kept the calls with one form of input from being replayed. A single one may be the function's setting up.
  struct Flaw {
    TensorDict form;
    /// How many such calls in a row had one, and the last.
    int calls = 0;
    std::string text = {};
    /// Only a recording can show that such a flaw is gone, so the plain calls before it do not count.
    bool is_from_recording = false;
  };

  void prepare_for(const TensorDict& td);
  Recordings::iterator choose(const TensorDict& td);
  std::list<Flaw>::iterator flaw_of(const TensorDict& td);
  void note_flaw(const StepRecording& recording, std::string text);

  Device device_;
  CaptureOptions options_;
  /// The other ranks, once the function has met them. NCCL cannot end before the graphs that use it.
  std::shared_ptr<Peers> peers_;
  /// The last used comes first.
  Recordings recordings_;
  std::list<Flaw> flaws_;
  std::int64_t replays_ = 0;
};

}  // namespace sheaf::detail
