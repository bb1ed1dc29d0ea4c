#pragma once

#include <optional>

#include "core/base/context.h"
#include "sheaf/nn/module.h"

namespace sheaf::detail {

/// Makes a module the thread's Site for a call, if modules are being named.
class ModuleScope : Immovable {
 public:
  explicit ModuleScope(const nn::Module& module) {
    if (thread_context.site.names_modules) enter(module);
  }
  ~ModuleScope() {
    if (outer_) thread_context.site = *outer_;
  }

 private:
  void enter(const nn::Module& module);

  std::optional<Site> outer_;
};

}  // namespace sheaf::detail
