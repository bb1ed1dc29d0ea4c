#include "core/observers.h"

#include "core/capture/trace.h"

namespace sheaf::detail {

constinit std::atomic<int> observers = 0;

void observe_new(Storage& storage) {
  if (Trace* trace = Trace::current()) trace->note_new(storage);
}

void observe_use(TensorImpl& tensor) {
  if (Trace* trace = Trace::current()) trace->note_use(tensor);
}

void observe_write(Storage& storage) {
  if (Trace* trace = Trace::current()) trace->note_write(storage);
}

}  // namespace sheaf::detail
