// Lets tools/check_dlpack.py pass arrays between NumPy and sheaf in one process.

#include <sheaf/borrow.h>

#include <string>

namespace {

using sheaf::Tensor;

/// Runs `call`, and gives what it throws, or else an empty text.
const char* attempt(const auto& call) {
  static std::string message;
  message.clear();
  try {
    call();
  } catch (const sheaf::Error& error) {
    message = error.what();
  }
  return message.c_str();
}

Tensor held;

}  // namespace

extern "C" {

const char* take(void* managed, bool is_versioned) {
  return attempt([&] {
    held = is_versioned ? sheaf::from_dlpack(static_cast<DLManagedTensorVersioned*>(managed))
                        : sheaf::from_dlpack(static_cast<DLManagedTensor*>(managed));
  });
}

void* lend(bool is_versioned) {
  return is_versioned ? static_cast<void*>(sheaf::to_dlpack_versioned(held)) : sheaf::to_dlpack(held);
}

const char* describe() {
  static std::string text;
  text = to_string(held.dtype()) + " " + to_string(held.shape());
  for (const double value : held.to_vector<double>()) text.append(" ").append(std::to_string(static_cast<int>(value)));
  return text.c_str();
}

const char* zero() {
  return attempt([] { held.zero_(); });
}

void drop() { held = {}; }
}
