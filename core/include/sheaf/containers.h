#pragma once

// The containers that a Value can hold. Include <sheaf/value.h>, which completes them.

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sheaf/pool_allocator.h"

namespace sheaf {

class Value;
struct Item;

/// How deep containers can nest. Building anything deeper throws, so no walk over a Value can overflow the stack.
inline constexpr int max_depth = 64;

namespace detail {

struct ValueAccess;

/// What List and Tuple share.
class Sequence {
 public:
  Sequence();
  explicit Sequence(std::vector<Value> values);
  Sequence(const Sequence&);
  Sequence(Sequence&&) noexcept;
  Sequence& operator=(const Sequence&);
  Sequence& operator=(Sequence&&) noexcept;
  ~Sequence();

  std::size_t size() const;
  bool empty() const { return size() == 0; }
  const Value* begin() const;
  const Value* end() const;
  /// Throws if out of range.
  const Value& operator[](std::size_t position) const;

  void push_back(Value value);
  void set(std::size_t position, Value value);
  void reserve(std::size_t count);

 protected:
  bool equals(const Sequence& other) const;

 private:
  friend ValueAccess;
  PoolVector<Value> values_;
  int depth_ = 1;
};

template <class Self>
class SequenceOf : public Sequence {
 public:
  using Sequence::Sequence;

  /// There is no initializer list, because compilers disagree on whether `List{List{...}}` nests or copies.
  template <class... Values>
  static Self of(Values&&... values) {
    Self sequence;
    sequence.reserve(sizeof...(values));
    (sequence.push_back(std::forward<Values>(values)), ...);
    return sequence;
  }

  friend bool operator==(const Self& a, const Self& b) { return a.equals(b); }
};

}  // namespace detail

/// Batch data, with one element per row: `scatter` splits a List and `gather` joins Lists end to end.
class List : public detail::SequenceOf<List> {
 public:
  List() = default;
  explicit List(std::vector<Value>&& values);
};

/// A fixed structure, such as a function's several results: `scatter` and `gather` go into each position.
class Tuple : public detail::SequenceOf<Tuple> {
 public:
  Tuple() = default;
  explicit Tuple(std::vector<Value>&& values);
};

/// Values by name, in the order in which they were first set. Any string is a name.
class Dict {
 public:
  Dict();
  Dict(std::initializer_list<Item> items);
  Dict(const Dict&);
  Dict(Dict&&) noexcept;
  Dict& operator=(const Dict&);
  Dict& operator=(Dict&&) noexcept;
  ~Dict();

  std::size_t size() const;
  bool empty() const { return size() == 0; }
  const Item* begin() const;
  const Item* end() const;

  bool contains(std::string_view key) const { return find(key) != nullptr; }
  /// Null if absent.
  const Value* find(std::string_view key) const;
  /// Throws if absent.
  const Value& operator[](std::string_view key) const;

  void set(std::string_view key, Value value);
  /// False if it was absent.
  bool erase(std::string_view key);

  /// The order does not matter.
  bool operator==(const Dict& other) const;

 private:
  friend detail::ValueAccess;
  struct Positions;

  /// Those before `first_` are spent. They let `erase` close a gap from the nearer end.
  detail::PoolVector<Item> items_;
  std::size_t first_ = 0;
  /// Only a large Dict has this table. Copies share it until one gains or loses a key.
  std::shared_ptr<Positions> positions_;
  int depth_ = 1;
};

}  // namespace sheaf
