#include "core/program/recording.h"

#include <algorithm>

#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/ops/copy.h"

namespace sheaf::detail {
namespace {

std::vector<Tensor> tensors_of(const TensorDict& td) {
  std::vector<Tensor> tensors;
  for_each_tensor(td, [&](const Tensor& x) { tensors.push_back(x); });
  return tensors;
}

}  // namespace

StepRecording::StepRecording(Device device, const TensorDict& td)
    : device_(device),
      is_grad_enabled_(is_grad_enabled()),
      form_(map_tensors(td, [&](const Tensor& x) { return allocate(x.shape(), x.dtype(), device); })),
      inputs_(tensors_of(form_)),
      trace_(device) {}

bool StepRecording::serves(const TensorDict& td) const {
  return is_grad_enabled_ == is_grad_enabled() && are_alike(form_, td, Likeness::form) && trace_.applies_now();
}

void StepRecording::check_aliases(const TensorDict& td) const {
  const std::vector<Tensor> given = tensors_of(td);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const TensorImpl& tensor = impl(given[i]);
    bool is_hidden = trace_.writes(*tensor.storage);
    if (trace_.writes(*impl(inputs_[i]).storage)) {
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
  const std::vector<Tensor> given = tensors_of(td);
  for (std::size_t i = 0; i < given.size(); ++i) inputs_[i].copy_(detach(given[i]));
  std::string flaw;
  if (graph_) {
    submit(Replay{device_, graph_.get(), trace_.ranges()});
    trace_.repeat_effects();
  } else {
    flaw = std::exchange(is_warm_, true) ? record(function) : call(function);
    check_aliases(td);
  }
  deliver(given, td);
  return flaw;
}

std::string StepRecording::call(const Function& function) {
  trace_ = Trace(device_);
  {
    TensorDict td = map_tensors(form_, [](const Tensor& x) { return detach(x); });
    const std::vector<Tensor> handles = tensors_of(td);
    {
      const Watch watch(trace_);
      function(td);
    }
    origins_.clear();
    outputs_ = map_tensors(td, [&](const Tensor& x) {
      const auto origin = std::ranges::find_if(handles, [&](const Tensor& handle) { return handle.is_same(x); });
      origins_.push_back(static_cast<std::size_t>(origin - handles.begin()));
      trace_.note(impl(x));
      return detach(x);
    });
  }
  return trace_.finish();
}

// The host has done its part of whatever the function got through before it threw, so the GPU must do its part too.
std::string StepRecording::record(const Function& function) {
  std::string flaw;
  std::exception_ptr error;
  const Trace warm = trace_;
  outputs_ = {};
  try {
    graph_ = capture_graph(device_, [&] {
      try {
        flaw = call(function);
      } catch (...) {
        error = std::current_exception();
      }
    });
    // Its jobs have only just been submitted one by one, and have marked their writes.
    submit(Replay{device_, graph_.get(), {}});
  } catch (const Error&) {
    trace_.retract_gradients();
    throw;
  }
  if (error) std::rethrow_exception(error);
  return flaw.empty() ? trace_.flaw_after(warm) : flaw;
}

void StepRecording::deliver(const std::vector<Tensor>& given, TensorDict& td) const {
  const NoGrad no_grad;
  auto origin = origins_.begin();
  TensorDict result = map_tensors(outputs_, [&](const Tensor& x) {
    const std::size_t input = *origin++;
    return input < given.size() ? given[input] : clone(x);
  });
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (trace_.writes(*impl(inputs_[i]).storage)) given[i].copy_(inputs_[i]);
  }
  td = std::move(result);
}

}  // namespace sheaf::detail
