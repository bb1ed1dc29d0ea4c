#include "core/program/recorder.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/kernels/elementwise-inl.h"

namespace sheaf::detail {

void Recorder::on_job(const Job& job) {
  take_number();
  const Device device = program_.device;
  const std::vector<Range> ranges = job.ranges();
  const auto here = std::ranges::count(ranges, device, [](const Range& range) { return range.first.storage->device; });
  if (is_capturing() && here > 0) {
    if (job.as<Nonzero>() != nullptr) {
      fail(
          "nonzero: a replay cannot follow a size that depends on the data, as that of a bool index does; use where() "
          "or masked_fill(), or do it outside the capture");
    }
    // A GPU refuses such a copy itself.
    if (device.is_cpu() && here < std::ssize(ranges)) {
      fail(
          "CapturedStep: the function copies between {} and another device, which a replay cannot; do that outside "
          "the capture",
          device);
    }
  }
  const Lend* loan = job.as<Lend>();
  if (loan != nullptr && here > 0) note_loan(*loan);
  job.pass_to(next());
  if (loan == nullptr && here > 0) add(job);
}

void Recorder::note_loan(const Lend& loan) {
  if (loan.device.is_cuda()) return on_stream();
  if (loan.use == Use::write && loan.sizes.numel() == 1) return void(number_ = loan);
  // The end of a loan is announced by a destructor, which must not throw.
  if (loan.use == Use::update && loan.first.storage->is_exposed()) return void(unseen_work = "writes to shared memory");
  if (!is_capturing()) return;
  fail(
      "CapturedStep: the function {} a tensor of shape {} on the host, which a replay would not do again; do it "
      "outside the capture, and pass values in and out through the TensorDict",
      loan.use == Use::read ? "reads" : "fills", loan.sizes);
}

// `scalar(x)` is as much a constant as the number itself would be.
void Recorder::take_number() {
  const std::optional<Lend> loan = std::exchange(number_, std::nullopt);
  const auto block = loan ? blocks_.find(place_of(loan->first.data)) : blocks_.end();
  if (block == blocks_.end() || block->second.lifetime.expired()) return;
  Map fill{MapOp::copy, compute_type(loan->dtype), Loop(loan->device, std::int64_t{1})};
  fill.loop.add_line(loan->first, loan->dtype);
  with_type(loan->dtype, [&]<class T>(T) { fill.loop.add(convert<ComputeType<T>>(*loan->first.as<T>())); });
  add(JobOf<Map>(fill));
}

void Recorder::add(const Job& job) {
  program_.tasks.emplace_back(job).relocate([&](Place real) {
    auto block = blocks_.upper_bound(real);
    if (block == blocks_.begin()) return real;
    const auto& [start, known] = *--block;
    const Buffer& buffer = program_.buffers[known.buffer];
    return real - start < buffer.bytes && !known.lifetime.expired() ? buffer.begin + (real - start) : real;
  });
}

void Recorder::on_new(Storage& storage) {
  take_number();
  if (storage.device != program_.device) return;
  if (!storage.is_from_cache()) return void(unseen_work = "borrows memory");
  // With a gap, so that no address is in two.
  const Place used = program_.buffers.empty() ? Buffer::first_place : program_.buffers.back().end();
  const Place start = place_of(storage.data);
  blocks_.erase(blocks_.lower_bound(start), blocks_.lower_bound(start + storage.bytes));
  blocks_[start] = {storage.lifetime(), program_.buffers.size()};
  program_.buffers.push_back({(used / Buffer::alignment + 1) * Buffer::alignment, storage.bytes, nullptr});
}

void Recorder::on_stream() { unseen_work = "launches work of its own"; }

Program Recorder::finish() {
  take_number();
  for (const auto& [start, block] : blocks_) {
    if (!block.lifetime.expired()) program_.buffers[block.buffer].home = pointer_to(start);
  }
  return std::move(program_);
}

}  // namespace sheaf::detail
