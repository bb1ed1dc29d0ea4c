#pragma once

// The tree of a TensorDict, for the files that implement it.

#include "core/base/fail.h"
#include "core/value/access.h"

namespace sheaf::detail {

inline constexpr KeyOptions all_leaves = {.include_nested = true, .leaves_only = true};

inline const Dict& entries_of(const TensorDict& td) { return ValueAccess::entries(td); }

/// Null if absent.
const Value* find_entry(const TensorDict& td, std::string_view path);
/// Throws if absent.
const Value& entry_at(const char* op, const TensorDict& td, std::string_view path);

/// `set`, for any path at all: a file may name a tensor "/x".
void insert_entry(const char* op, TensorDict& td, std::string_view path, Value value);

/// Throws if `value` does not fit the batch size at that path, or the path leads through a leaf.
void check_entry(const char* op, const TensorDict& td, std::string_view path, const Value& value);

/// `td.update_(other)`, under another name.
void copy_leaves(const char* op, const TensorDict& td, const TensorDict& other);

/// A non-tensor entry of `owner`, with one value per row.
List rows_of(const TensorDict& owner, const Value& entry);
/// The entry for these values, one per row. With no batch axes, that is just the value.
Value entry_for_rows(List values, const Shape& batch_size);

/// Throws unless the two have the same names at this level. `a_name` and `b_name` say what each is.
void require_same_keys(const char* op, const Trail& trail, const TensorDict& a, std::string_view a_name,
                       const TensorDict& b, std::string_view b_name);

/// Runs `call`, and adds the key to any error that it throws.
template <class Call>
decltype(auto) at_key(const Trail& trail, const Call& call) {
  return with_context(call, [&](const char* cause) { return fmt::format(R"({} (at key "{}"))", cause, trail.path()); });
}

}  // namespace sheaf::detail
