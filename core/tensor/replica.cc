#include "core/tensor/replica.h"

#include "core/tensor/impl.h"

namespace sheaf::detail {

constinit thread_local const Replica* current_replica = nullptr;

TensorImpl& local_copy(TensorImpl& source) {
  if (current_replica == nullptr) return source;
  const auto found = current_replica->copies.find(&source);
  return found == current_replica->copies.end() ? source : *TensorAccess::pointer(found->second);
}

}  // namespace sheaf::detail
