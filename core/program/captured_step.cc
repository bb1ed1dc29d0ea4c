#include <algorithm>
#include <list>
#include <ostream>

#include "core/program/recording.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/capture.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Each holds a step's worth of memory.
constexpr std::size_t most_recordings = 8;

void check_call(const TensorDict& td) {
  if (thread_context.replica != nullptr)
    fail("CapturedStep: cannot run inside a DataParallel; call the function itself there");
  for_each_tensor(td, [](const Tensor& x) {
    if (!is_grad_enabled() || !x.requires_grad()) return;
    fail(
        "CapturedStep: an input of shape {} requires a gradient, which cannot pass through a replay; detach() it, or "
        "compute it inside the function",
        x.shape());
  });
}

TensorDict form_of(const TensorDict& td) {
  return map_tensors(td, [](const Tensor& x) { return expand(allocate({}, x.dtype(), Device()), x.shape()); });
}

}  // namespace

struct CapturedStep::State {
  /// What has kept the calls with one form of input from being replayed. A single one may be the function's setting up.
  struct Flaw {
    TensorDict form;
    /// How many such calls in a row had one, and the last.
    int calls = 0;
    std::string text = {};
    /// Only a recording can show that such a flaw is gone, so the plain calls before it do not count.
    bool is_from_recording = false;
  };

  void step(TensorDict& td);

  Device device;
  StepRecording::Function function;
  CaptureOptions options;
  /// The last used comes first.
  std::list<StepRecording> recordings = {};
  std::int64_t replays = 0;
  std::list<Flaw> flaws = {};
};

void CapturedStep::State::step(TensorDict& td) {
  check_call(td);
  // A replay would hide the jobs from this thread's observer, and a first run is a plain one.
  if (thread_context.observer != nullptr) return void(StepRecording(device, td, options).run(function, td));
  auto known_flaw =
      std::ranges::find_if(flaws, [&](const Flaw& flaw) { return are_alike(flaw.form, td, Likeness::form); });
  if (known_flaw != flaws.end() && known_flaw->calls >= 2) {
    const std::string text = known_flaw->text;
    flaws.erase(known_flaw);
    fail("CapturedStep: the function {}", text);
  }
  recordings.remove_if([](const StepRecording& recording) { return recording.is_stale(); });

  // It stays out of the list unless the step succeeds.
  std::list<StepRecording> chosen;
  const auto found = std::ranges::find_if(recordings, [&](const StepRecording& known) { return known.serves(td); });
  if (found != recordings.end()) {
    found->check_aliases(td);
    chosen.splice(chosen.end(), recordings, found);
  } else {
    if (recordings.size() == most_recordings) recordings.pop_back();
    chosen.emplace_back(device, td, options);
  }
  std::string found_flaw = chosen.front().run(function, td);
  const bool is_recorded = chosen.front().is_recorded();
  replays += is_recorded && !options.verify ? 1 : 0;
  if (found_flaw.empty()) {
    if (known_flaw != flaws.end() && (is_recorded || !known_flaw->is_from_recording)) flaws.erase(known_flaw);
    return recordings.splice(recordings.begin(), chosen);
  }
  if (known_flaw == flaws.end()) {
    if (flaws.size() == most_recordings) flaws.pop_front();
    known_flaw = flaws.insert(flaws.end(), {form_of(chosen.front().form())});
  }
  *known_flaw = {known_flaw->form, known_flaw->calls + 1, std::move(found_flaw), is_recorded};
}

CapturedStep::CapturedStep(Device device, std::function<void(TensorDict&)> function, const CaptureOptions& options)
    : state_(new State{device, std::move(function), options}) {
  if (!state_->function) fail("CapturedStep: the function is empty");
  if (device.is_cuda()) allocate({}, DType::u8, device);  // Throws if there is no such GPU.
}

CapturedStep::CapturedStep(CapturedStep&&) noexcept = default;
CapturedStep& CapturedStep::operator=(CapturedStep&&) noexcept = default;
CapturedStep::~CapturedStep() = default;

CapturedStep::State& CapturedStep::state() const {
  if (!state_) fail("CapturedStep: this one has been moved from");
  return *state_;
}

void CapturedStep::operator()(TensorDict& td) {
  State& self = state();
  const bool records = self.device.is_cuda() || self.options.replay_on_cpu || self.options.verify;
  // Inside another captured step, it becomes part of that one's recording.
  records && !Trace::is_active() ? self.step(td) : self.function(td);
}

TensorDict CapturedStep::operator()(TensorDict&& td) {
  (*this)(td);
  return std::move(td);
}

std::int64_t CapturedStep::replays() const { return state().replays; }

CapturePlan CapturedStep::plan() const {
  const auto last = std::ranges::find_if(state().recordings, &StepRecording::is_recorded);
  return last != state().recordings.end() ? last->plan() : CapturePlan();
}

std::ostream& operator<<(std::ostream& out, const CapturePlan& plan) {
  out << plan.ops << " ops in " << plan.launches << " launches, of which " << plan.longest_chain
      << " run one after another\n";
  for (const std::string& step : plan.steps) out << step << '\n';
  return out;
}

}  // namespace sheaf
