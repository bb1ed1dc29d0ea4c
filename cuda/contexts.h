#pragma once

// A device's context takes some hundred MiB of its memory, and CUDA makes it as soon as a thread selects the device or
// calls the runtime with it current. Every thread starts on device 0, so without care every rank would make one there.

namespace sheaf::detail::cu {

/// Whether anything in this process has used the device.
bool has_context(int device);

/// Comes before a call that needs some context but no particular one. If this thread's device has none, it moves the
/// thread to one that has.
void prefer_existing_context() noexcept;

}  // namespace sheaf::detail::cu
