#pragma once

#include <map>
#include <string_view>

namespace sheaf::simulator {

using Symbols = std::map<std::string_view, void*>;

Symbols cublas_symbols();
Symbols driver_symbols();
Symbols nccl_symbols();

/// An entry of Symbols. The cast holds the stand-in to the type in the library's header.
#define SHEAF_EXPORT(name, function) \
  { #name, reinterpret_cast < void*>(static_cast <decltype(&::name)>(function)) }

}  // namespace sheaf::simulator
