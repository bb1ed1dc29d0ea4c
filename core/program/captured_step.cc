#include <algorithm>
#include <list>

#include "core/program/recording.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/capture.h"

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

}  // namespace

struct CapturedStep::State {
  void step_on_gpu(TensorDict& td);

  Device device;
  StepRecording::Function function;
  /// The last used comes first.
  std::list<StepRecording> recordings = {};
  std::int64_t replays = 0;
  /// How many calls in a row have had a flaw, and the last one. A single one may be the function's setting up.
  int flawed_calls = 0;
  std::string flaw = {};
  /// Only a recording can show that such a flaw is gone, so the plain calls before it do not count.
  bool is_flaw_from_recording = false;
};

void CapturedStep::State::step_on_gpu(TensorDict& td) {
  check_call(td);
  // A replay would hide the jobs from this thread's observer, and a first run is a plain one.
  if (thread_context.observer != nullptr) return void(StepRecording(device, td).run(function, td));
  if (flawed_calls >= 2) {
    flawed_calls = 0;
    fail("CapturedStep: the function {}", flaw);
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
    chosen.emplace_back(device, td);
  }
  std::string found_flaw = chosen.front().run(function, td);
  const bool has_graph = chosen.front().has_graph();
  replays += has_graph ? 1 : 0;
  if (found_flaw.empty()) {
    if (has_graph || !is_flaw_from_recording) flawed_calls = 0;
    recordings.splice(recordings.begin(), chosen);
  } else {
    ++flawed_calls;
    flaw = std::move(found_flaw);
    is_flaw_from_recording = has_graph;
  }
}

CapturedStep::CapturedStep(Device device, std::function<void(TensorDict&)> function)
    : state_(new State{device, std::move(function)}) {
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
  // Inside another captured step, it becomes part of that one's graph.
  self.device.is_cpu() || Trace::is_active() ? self.function(td) : self.step_on_gpu(td);
}

TensorDict CapturedStep::operator()(TensorDict&& td) {
  (*this)(td);
  return std::move(td);
}

std::int64_t CapturedStep::replays() const { return state().replays; }

}  // namespace sheaf
