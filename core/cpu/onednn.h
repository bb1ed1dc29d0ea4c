#pragma once

// What our uses of oneDNN share.

#include <dnnl.hpp>
#include <string_view>
#include <tuple>

#include "core/base/fail.h"
#include "core/cpu/threads.h"

namespace sheaf::detail::cpu {

inline const dnnl::engine& engine() {
  static const auto& cpu = *new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Other threads' plans may outlive `main`.
  return cpu;
}

/// Without instructions for it, bf16 is slower than f32.
inline bool has_bf16_instructions() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

inline dnnl::memory::data_type type_of(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

/// Empty if there is no such primitive. From version 3, a description takes the arguments that a separate struct took
/// before.
template <class Primitive>
typename Primitive::primitive_desc describe(const auto& arguments, const auto&... hint) {
  const auto make = [&](const auto&... all) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
    return {engine(), all..., hint..., dnnl::primitive_attr(), true};
#else
    return {typename Primitive::desc(all...), engine(), hint..., true};
#endif
  };
  return std::apply(make, arguments);
}

/// oneDNN's reference code takes whatever the rest cannot, and is far slower than ours.
inline bool is_fast(const dnnl::primitive_desc& found) {
  return found && std::string_view(found.impl_info_str()).find("ref") == std::string_view::npos;
}

/// Calls oneDNN within our budget of threads, and with our errors.
decltype(auto) call_onednn(const char* op, const auto& call) try {
  const BudgetForOpenMP budget;
  return call();
} catch (const dnnl::error& error) {
  fail("{}: oneDNN failed: {}", op, error.what());
}

}  // namespace sheaf::detail::cpu
