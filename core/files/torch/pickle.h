#pragma once

// A pickle is a program for a small stack machine, which may call any Python function. Ours calls none: it only notes
// each call, with its arguments and what was then done to its result.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/immovable.h"

namespace sheaf::detail {

/// How a file of `torch.save` starts if it is no zip: with a pickled number.
inline constexpr std::string_view legacy_torch_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// A Python object. Many others may refer to it, and so may it itself.
struct Pickled {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    /// Its `text` is its bytes, the lowest first.
    long_integer,
    real,
    text,
    bytes,
    tuple,
    /// Or a set.
    list,
    dict,
    /// A class or a function. Its `text` is its whole name.
    name,
    /// The result of calling `maker`, or of making an instance of it without its constructor.
    call,
    instance,
    /// Something outside the pickle, which its `arguments` identify.
    reference,
  };

  /// These throw if it is of another kind.
  std::int64_t as_integer() const;
  std::string_view as_text() const;
  /// Of a tuple or a list.
  const Pickled& operator[](std::size_t position) const;
  /// Null if it has no such entry.
  const Pickled* find(std::string_view key) const;
  /// The name of what made it, or nothing.
  std::string_view maker_name() const { return maker != nullptr && maker->kind == Kind::name ? maker->text : ""; }

  Kind kind;
  /// The `items` are keys and values in turn.
  bool has_keys = false;
  union {
    std::int64_t integer = 0;
    double real;
  };
  std::string_view text = {};
  std::vector<Pickled*> items = {};
  const Pickled *maker = nullptr, *arguments = nullptr, *state = nullptr;
};

/// The objects of one pickle. They refer to its bytes.
class Pickle : Immovable {
 public:
  /// Takes it off the front of `bytes`.
  explicit Pickle(std::string_view& bytes);

  const Pickled& root() const { return *root_; }
  const std::deque<Pickled>& objects() const { return objects_; }
  /// In bytes.
  std::size_t size() const { return size_; }
  std::size_t steps() const { return steps_; }

 private:
  class Machine;

  std::deque<Pickled> objects_;
  /// The names that are made of two parts.
  std::deque<std::string> names_;
  const Pickled* root_ = nullptr;
  std::size_t size_ = 0, steps_ = 0;
};

}  // namespace sheaf::detail
