#pragma once

#include <string>

namespace sheaf::detail::cu {

/// A library that is loaded on first use and stays. Merely linking cuBLAS would cost every program time and memory.
/// In a simulated build, the simulator defines this class and so fills the function tables.
class SharedLibrary {
 public:
  /// Throws an Error that ends in `remedy` if the library is missing.
  SharedLibrary(std::string file, const char* remedy);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string file_;
  const char* remedy_;
  void* handle_ = nullptr;
};

/// A member of a function table, with the name and the type that the library's header gives it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define SHEAF_IMPORT(library, name) decltype(&::name) name = (library).find<decltype(::name)>(#name)

}  // namespace sheaf::detail::cu
