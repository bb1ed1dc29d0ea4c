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
    if (!outer_) return;
    Site& site = thread_context.site;
    site.module = outer_->module;
    // The check that wanted names may have ended meanwhile.
    if (site.names_modules) site.root = outer_->root;
  }

 private:
  void enter(const nn::Module& module);

  std::optional<Site> outer_;
};

}  // namespace sheaf::detail
