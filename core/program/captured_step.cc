#include <ostream>

#include "core/base/fail.h"
#include "core/program/replayer.h"
#include "sheaf/capture.h"

namespace sheaf {

using namespace detail;

struct CapturedStep::State {
  StepRecording::Function function;
  Replayer replayer;
};

CapturedStep::CapturedStep(Device device, std::function<void(TensorDict&)> function, const CaptureOptions& options)
    : state_(new State{std::move(function), {device, options}}) {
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
  auto& [function, replayer] = state();
  if (!replayer.is_wanted()) return function(td);
  if (thread_context.replica != nullptr) {
    fail(
        "CapturedStep: cannot run inside a DataParallel; call the function itself there, and set the DataParallel's "
        "`capture` option");
  }
  replayer.step(function, td);
}

TensorDict CapturedStep::operator()(TensorDict&& td) {
  (*this)(td);
  return std::move(td);
}

std::int64_t CapturedStep::replays() const { return state().replayer.replays(); }

CapturePlan CapturedStep::plan() const { return state().replayer.plan(); }

std::ostream& operator<<(std::ostream& out, const CapturePlan& plan) {
  out << plan.ops << " ops in " << plan.launches << " launches, of which " << plan.longest_chain
      << " run one after another\n";
  for (const std::string& step : plan.steps) out << step << '\n';
  return out;
}

}  // namespace sheaf
