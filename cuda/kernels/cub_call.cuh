#pragma once

#include "cuda/kernels/launch.cuh"

namespace sheaf::detail::cu {

/// Runs one of CUB's device-wide algorithms. `call(storage, bytes)` is made twice: to learn the size, then to work.
template <class Call>
void call_cub(const char* op, const Queue& queue, Call call) {
  // CUB would report an error that the program has left pending as its own.
  cudaGetLastError();
  std::size_t bytes = 0;
  check(op, call(nullptr, bytes));
  const Scratch<char> storage(queue, std::max<std::int64_t>(static_cast<std::int64_t>(bytes), 1));
  check(op, call(storage.data(), bytes));
  notify(&Observer::on_launch, "CUB", false);
}

}  // namespace sheaf::detail::cu
