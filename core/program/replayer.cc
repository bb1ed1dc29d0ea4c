#include "core/program/replayer.h"

#include <algorithm>

#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// Each holds a step's worth of memory.
constexpr std::size_t most_recordings = 8;

TensorDict form_of(const TensorDict& td) {
  return map_tensors(td, [](const Tensor& x) { return expand(allocate({}, x.dtype(), Device()), x.shape()); });
}

/// A replay would hide the jobs from this thread's observer. A first run is a plain one.
bool must_run_plainly() { return thread_context.observer != nullptr; }

}  // namespace

bool Replayer::is_wanted() const {
  return (device_.is_cuda() || options_.replay_on_cpu || options_.verify) && Trace::current() == nullptr;
}

CapturePlan Replayer::plan() const {
  const auto last = std::ranges::find_if(recordings_, &StepRecording::is_recorded);
  return last != recordings_.end() ? last->plan() : CapturePlan();
}

std::list<Replayer::Flaw>::iterator Replayer::flaw_of(const TensorDict& td) {
  return std::ranges::find_if(flaws_, [&](const Flaw& flaw) { return are_alike(flaw.form, td, Likeness::form); });
}

void Replayer::note_flaw(const StepRecording& recording, std::string text) {
  auto known = flaw_of(recording.form());
  if (text.empty()) {
    if (known != flaws_.end() && (recording.is_recorded() || !known->is_from_recording)) flaws_.erase(known);
    return;
  }
  if (known == flaws_.end()) {
    if (flaws_.size() == most_recordings) flaws_.pop_front();
    known = flaws_.insert(flaws_.end(), {form_of(recording.form())});
  }
  *known = {known->form, known->calls + 1, std::move(text), recording.is_recorded()};
}

void Replayer::prepare_for(const TensorDict& td) {
  for_each_tensor(td, [](const Tensor& x) {
    if (!is_grad_enabled() || !x.requires_grad()) return;
    fail(
        "CapturedStep: an input of shape {} requires a gradient, which cannot pass through a replay; detach() it, or "
        "compute it inside the function",
        x.shape());
  });
  if (const auto flaw = flaw_of(td); !must_run_plainly() && flaw != flaws_.end() && flaw->calls >= 2) {
    const std::string text = flaw->text;
    flaws_.erase(flaw);
    fail("CapturedStep: the function {}", text);
  }
  recordings_.remove_if([](const StepRecording& recording) { return recording.is_stale(); });
}

Replayer::Recordings::iterator Replayer::choose(const TensorDict& td) {
  const auto fits = [&](const StepRecording& recording) {
    if (must_run_plainly() || !recording.serves(td)) return false;
    recording.check_aliases(td);
    return true;
  };
  if (!peers_) return prepare_for(td), std::ranges::find_if(recordings_, fits);

  // A recording holds what the ranks told each other when it was made, such as their rows. So it serves only if all can
  // use the one that they made with it, and will all replay it or all run the function.
  const auto name_of = [](const StepRecording& recording) {
    return fmt::format("({} {} {})", recording.number, recording.is_recorded(), recording.will_replay());
  };
  const std::vector<std::string> offers = peers_->vote([&] {
    prepare_for(td);
    std::string names;
    for (const StepRecording& recording : recordings_) {
      if (recording.number != 0 && fits(recording)) names += name_of(recording);
    }
    return names;
  });
  return std::ranges::find_if(recordings_, [&](const StepRecording& recording) {
    const std::string name = name_of(recording);
    return std::ranges::all_of(offers, [&](const std::string& names) { return names.find(name) != names.npos; });
  });
}

StepRecording* Replayer::step(const StepRecording::Function& function, TensorDict& td) {
  const auto found = choose(td);
  if (must_run_plainly()) return StepRecording(device_, td, options_, peers_).run(function, td), nullptr;

  // It stays out of the list unless the step succeeds.
  Recordings chosen;
  if (found != recordings_.end()) {
    chosen.splice(chosen.end(), recordings_, found);
  } else {
    if (recordings_.size() == most_recordings) recordings_.pop_back();
    chosen.emplace_back(device_, td, options_, peers_);
  }
  StepRecording& recording = chosen.front();
  std::string flaw = recording.run(function, td);
  const bool is_kept = flaw.empty();
  note_flaw(recording, std::move(flaw));
  if (!is_kept) return nullptr;
  replays_ += recording.will_replay() ? 1 : 0;
  if (peers_ && recording.number == 0) recording.number = peers_->meetings();
  recordings_.splice(recordings_.begin(), chosen);
  return &recording;
}

}  // namespace sheaf::detail
