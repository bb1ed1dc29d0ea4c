#include "core/program/recording.h"

#include <algorithm>

#include "core/autograd/node.h"
#include "core/ops/checks.h"
#include "core/ops/row_copier.h"
#include "core/program/difference.h"
#include "core/program/executable.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/ops/copy.h"
#include "sheaf/runtime.h"

namespace sheaf::detail {
namespace {

PoolVector<Tensor> tensors_of(const TensorDict& td) {
  PoolVector<Tensor> tensors;
  for_each_tensor(td, [&](const Tensor& x) { tensors.push_back(x); });
  return tensors;
}

/// Small copies on one device share a launch.
void copy_with(RowCopier& copier, const Tensor& to, const Tensor& from) {
  const TensorImpl &target = impl(to), &source = impl(from);
  if (!source.is_contiguous || source.device != target.device || source.bytes() >= 256 << 10)
    return void(to.copy_(detach(from)));
  copier.add(target.device, {target.address(), source.address(), 0, 0, 1, source.bytes()});
}

/// Replays will change the tensor's values and add nothing to its history, so a gradient through it would be wrong.
void spoil_history(const Tensor& tensor) {
  if (!impl(tensor).grad_fn) return;
  const Override recorded(thread_context.grad_enabled, true);
  const Tensor stand_in = allocate({}, DType::f32, Device()).requires_grad_();
  record("CapturedStep", tensor, {stand_in}, Reusable{[shape = tensor.shape()](Backward& /*pass*/) {
           fail(
               "backward: a CapturedStep has written to a tensor of shape {} in place, and its replays keep no "
               "history; call backward() inside the function, or detach() the tensor",
               shape);
         }});
}

}  // namespace

StepRecording::StepRecording(Device device, const TensorDict& td, const CaptureOptions& options,
                             std::shared_ptr<Peers>& peers)
    : device_(device),
      options_(options),
      peers_(peers),
      is_grad_enabled_(is_grad_enabled()),
      autocast_(thread_context.autocast),
      form_(td),
      trace_(device, peers) {}

bool StepRecording::serves(const TensorDict& td) const {
  return claim.expired() && is_grad_enabled_ == is_grad_enabled() && autocast_ == thread_context.autocast &&
         are_alike(form_, td, Likeness::form) && trace_.applies_now();
}

void StepRecording::check_aliases(const TensorDict& td) const {
  const Tensors given = tensors_of(td);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const TensorImpl& tensor = impl(given[i]);
    bool is_hidden = trace_.writes(*tensor.storage);
    if (is_input_written_[i]) {
      is_hidden |= trace_.uses(*tensor.storage);
      for (std::size_t j = 0; j < given.size() && !is_hidden; ++j)
        is_hidden = j != i && !safe_from_writes(given[j], tensor).is_same(given[j]);
    }
    if (!is_hidden) continue;
    fail(
        "CapturedStep: the function gets a copy of the input of shape {}, but also reaches its memory another way, and "
        "writes to one of the two; pass a clone(), or leave it out of the TensorDict",
        tensor.shape);
  }
}

std::string StepRecording::run(const Function& function, TensorDict& td) {
  const Tensors given = tensors_of(td);
  const bool is_replay = will_replay();
  // The function may have kept its last inputs, and must find them as they were.
  if (!is_replay) {
    form_ = map_tensors(form_, [&](const Tensor& x) { return allocate(x.shape(), x.dtype(), device_); });
    inputs_ = tensors_of(form_);
  }
  RowCopier copier("CapturedStep");
  for (std::size_t i = 0; i < given.size(); ++i) copy_with(copier, inputs_[i], given[i]);
  copier.flush();
  if (is_replay) {
    launch(trace_.ranges());
    trace_.repeat_effects();
    deliver(given, td);
    return {};
  }

  Recorder recorder(device_);
  const Trace last_trace = trace_;
  const Program last_program = std::move(program_);
  std::string flaw = ++runs_ == 1 ? call(function, recorder) : call_in_capture(function, recorder);
  check_aliases(td);
  deliver(given, td);
  if (runs_ == 1 || !flaw.empty()) return flaw;

  const Difference difference = difference_between(last_program, program_);
  if (runs_ > 2 && !difference.text.empty()) {
    fail(
        "CapturedStep: the function has left its recording, so a replay would be wrong: {}; pass what varies in the "
        "TensorDict, or keep it in a tensor that is changed in place",
        difference.text);
  }
  flaw = trace_.flaw_after(last_trace);
  if (flaw.empty() && difference.has_other_tensors)
    flaw = "uses other tensors at each call, as after std::swap, and a replay would not; move the values with copy_";
  if (flaw.empty() && recorder.unseen_work != nullptr && device_.is_cpu())
    flaw = fmt::format("{}, which a replay would not do again; do that outside the capture", recorder.unseen_work);
  if (flaw.empty() && !options_.verify) prepare_replays(recorder);
  return flaw;
}

std::string StepRecording::call(const Function& function, Recorder& recorder) {
  trace_ = Trace(device_, peers_);
  for (const Tensor& input : inputs_) {
    trace_.note_input(impl(input));
    recorder.on_new(*impl(input).storage);
  }
  {
    TensorDict td = map_tensors(form_, [](const Tensor& x) { return detach(x); });
    const Tensors handles = tensors_of(td);
    {
      const Watch tracing(trace_), recording(recorder);
      function(td);
    }
    origins_.clear();
    outputs_ = map_tensors(td, [&](const Tensor& x) {
      const auto origin = std::ranges::find_if(handles, [&](const Tensor& handle) { return handle.is_same(x); });
      origins_.push_back(static_cast<std::size_t>(origin - handles.begin()));
      trace_.note(impl(x));
      return detach(x);
    });
    for (const Tensor& written : trace_.take_histories()) {
      if (is_capturing() && !options_.verify) spoil_history(written);
    }
  }
  is_input_written_.clear();
  for (const Tensor& input : inputs_) is_input_written_.push_back(trace_.writes(*impl(input).storage));
  program_ = recorder.finish();
  return trace_.finish();
}

// On a GPU, the call becomes a graph as it stands, which also holds whatever the function launches itself. The host has
// done its part of all that the function got through before it threw, so the GPU must do its part too.
std::string StepRecording::call_in_capture(const Function& function, Recorder& recorder) {
  outputs_ = {};
  if (device_.is_cpu()) {
    const Override capturing(thread_context.is_capturing, true);
    return call(function, recorder);
  }
  std::string flaw;
  std::exception_ptr error;
  try {
    graph_ = capture_graph(device_, [&] {
      try {
        flaw = call(function, recorder);
      } catch (...) {
        error = std::current_exception();
      }
      if (number != 0) peers_->meet_after_capture();
    });
    // Its jobs have only just been submitted one by one, and have marked their writes.
    launch({});
  } catch (const Error&) {
    trace_.retract_gradients();
    throw;
  }
  if (error) std::rethrow_exception(error);
  return flaw;
}

void StepRecording::launch(std::span<const Range> marked) const {
  submit(Replay{device_, graph_.get(), marked});
  if (peers_ && device_.is_cuda()) peers_->follow_graph();
}

void StepRecording::prepare_replays(const Recorder& recorder) {
  const auto keep_first_graph = [&](const std::string& reason) {
    plan_ = {plan_.ops, recorder.launches, recorder.launches, {"Nothing is fused, since " + reason}};
  };
  plan_.ops = std::ssize(program_.tasks);
  Program program = std::exchange(program_, {});
  if (recorder.unseen_work != nullptr) return keep_first_graph(fmt::format("the function {}", recorder.unseen_work));
  try {
    auto executable = std::make_unique<Executable>(std::move(program), options_.passes);
    plan_ = executable->plan();
    graph_ = std::move(executable);
  } catch (const Error& error) {
    // The step is done, and must not fail for want of a faster way to repeat it.
    if (!graph_) throw;
    keep_first_graph(fmt::format("making a second graph failed: {}", error.what()));
  }
}

void StepRecording::deliver(const Tensors& given, TensorDict& td) const {
  const NoGrad no_grad;
  auto origin = origins_.begin();
  RowCopier copier("CapturedStep");
  const auto give = [&](const Tensor& x) {
    const std::size_t input = *origin++;
    if (input < given.size()) return given[input];
    // A GPU may still be copying to it.
    if (device_.is_cuda() && x.device().is_cpu() && x.is_pinned()) synchronize(device_);
    Tensor copy = allocate(x.shape(), x.dtype(), x.device());
    copy_with(copier, copy, x);
    return copy;
  };
  // By reference, or the std::function would take it to the heap.
  TensorDict result = map_tensors(outputs_, std::cref(give));
  copier.flush();
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (is_input_written_[i]) given[i].copy_(inputs_[i]);
  }
  td = std::move(result);
}

}  // namespace sheaf::detail
