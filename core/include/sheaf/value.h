#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <limits>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "sheaf/containers.h"
#include "sheaf/tensor.h"
#include "sheaf/tensordict.h"

namespace sheaf {

namespace detail {

template <class T, class... Options>
concept OneOf = (std::same_as<T, Options> || ...);
template <class T>
concept Container = OneOf<T, TensorDict, List, Tuple, Dict>;
template <class T>
concept Text = std::is_convertible_v<const T&, std::string_view> && !std::same_as<T, std::nullptr_t>;
template <class T>
concept UserStruct = !std::same_as<T, Value> && requires(const T& x) {
  to_value(x);
};
template <class T>
concept StdOptional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept StdMap = requires {
  typename T::mapped_type;
}
&&Text<typename T::key_type>;
template <class T>
concept StdRange = !Text<T> && requires(const T& x) {
  typename T::value_type;
  x.begin();
};
template <class T>
concept StdTuple = requires {
  std::tuple_size<T>::value;
};

template <class T>
concept Valuable =
    !std::same_as<T, Value> && (std::same_as<T, NoneType> || Number<T> || Text<T> || std::is_base_of_v<Tensor, T> ||
                                Container<T> || StdOptional<T> || StdRange<T> || StdTuple<T> || UserStruct<T>);

}  // namespace detail

/// Any of: none, a bool, an integer, a double, a string, a Tensor, a TensorDict, a List, a Tuple or a Dict.
///
/// It also converts to and from `std::optional`, sequences (as a List), maps from strings (as a Dict), pairs and tuples
/// (as a Tuple), and any type `T` of yours for which these two functions are declared beside it:
///
///     sheaf::Value to_value(const T&);
///     void from_value(const sheaf::Value&, T&);
///
/// It has most of a Tensor's methods, which throw unless it holds one.
class Value : public detail::methods::Methods<Value> {
 public:
  /// none.
  Value() noexcept;
  template <class T>
  requires detail::Valuable<std::remove_cvref_t<T>> Value(T&& value) : Value() { assign(std::forward<T>(value)); }
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&) &;
  Value& operator=(Value&&) & noexcept;
  ~Value();

  bool is_none() const { return is<NoneType>(); }
  /// `T` is NoneType, bool, std::int64_t, double, std::string, Tensor, TensorDict, List, Tuple or Dict.
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held_);
  }
  /// What it holds, without a copy; null if that is not a `T`.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&held_);
  }
  /// As in "a Tensor" or "a string".
  const char* type_name() const;

  /// Converts to `T`, or throws. An integer converts to a real, but never the reverse.
  template <class T>
  T as() const;
  operator Tensor() const { return tensor(); }

  // These are its Tensor's.
  Shape shape() const { return tensor().shape(); }
  Shape sizes() const { return shape(); }
  std::int64_t size(int dim) const { return tensor().size(dim); }
  int dim() const { return tensor().dim(); }
  std::int64_t numel() const { return tensor().numel(); }
  DType dtype() const { return tensor().dtype(); }
  Device device() const { return tensor().device(); }
  TensorOptions options() const { return tensor().options(); }
  bool is_contiguous() const { return tensor().is_contiguous(); }
  bool requires_grad() const { return tensor().requires_grad(); }
  Tensor requires_grad_(bool requires_grad = true) const { return tensor().requires_grad_(requires_grad); }
  void backward(const Tensor& gradient = {}, BackwardOptions options = {}) const {
    tensor().backward(gradient, options);
  }
  template <Element T>
  T item() const {
    return tensor().template item<T>();
  }
  template <Element T>
  std::vector<T> to_vector() const {
    return tensor().template to_vector<T>();
  }
  /// The elements of a Tuple or a List: `auto [loc, scale] = value.unpack<Tensor, Tensor>();`.
  template <class... Types>
  std::tuple<Types...> unpack() const {
    return as<std::tuple<Types...>>();
  }

  /// The number of elements of a container.
  std::size_t size() const;
  /// An element of a List or a Tuple; negative positions count from the end.
  template <detail::Integer T>
  Value operator[](T position) const {
    return element(static_cast<std::int64_t>(position));
  }
  /// An entry of a Dict or a TensorDict.
  Value operator[](std::string_view key) const;

  /// Compares contents. Tensors are equal if their shapes and values are.
  bool operator==(const Value& other) const;
  template <detail::Valuable T>
  bool operator==(const T& other) const {
    return *this == Value(other);
  }

 private:
  friend detail::ValueAccess;
  friend Methods;

  const Tensor& tensor() const { return held<Tensor>("a Tensor"); }

  template <class Given>
  void assign(Given&& given);
  template <class T>
  const T& held(const char* wanted) const {
    if (!is<T>()) refuse(wanted);
    return *get_if<T>();
  }
  /// `count` is the number of elements wanted, if any.
  const detail::Sequence& sequence(std::optional<std::size_t> count = {}) const;
  const Value& element(std::int64_t position) const;
  std::int64_t integer_within(std::int64_t lowest, std::uint64_t highest) const;
  [[noreturn]] void refuse(const char* wanted) const;
  [[noreturn]] static void refuse_too_large(std::uint64_t integer);

  using Held = std::variant<NoneType, bool, std::int64_t, double, std::string, Tensor, TensorDict, List, Tuple, Dict>;

  /// In a union, so that the destructor can try the usual contents first.
  union {
    Held held_;
  };
  /// Marks a TensorDict's List of one value per row, so that it stays one when it is set in another.
  bool is_per_row_ = false;
};

/// An entry of a Dict or a TensorDict.
struct Item {
  std::string key;
  Value value;
};

inline std::size_t detail::Sequence::size() const { return values_.size(); }
inline const Value* detail::Sequence::begin() const { return values_.data(); }
inline const Value* detail::Sequence::end() const { return values_.data() + values_.size(); }

inline std::size_t Dict::size() const { return items_.size() - first_; }
inline const Item* Dict::begin() const { return items_.data() + first_; }
inline const Item* Dict::end() const { return items_.data() + items_.size(); }

std::string to_string(const Value& value);
std::ostream& operator<<(std::ostream& out, const List& list);
std::ostream& operator<<(std::ostream& out, const Tuple& tuple);
std::ostream& operator<<(std::ostream& out, const Dict& dict);
/// A template, so that it does not take on everything that converts to a Value.
template <std::same_as<Value> V, class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const V& value) {
  return out << to_string(value);
}

template <class Given>
void Value::assign(Given&& given) {
  using T = std::remove_cvref_t<Given>;
  if constexpr (detail::OneOf<T, NoneType, bool, std::string> || detail::Container<T>) {
    held_.emplace<T>(std::forward<Given>(given));
  } else if constexpr (std::is_base_of_v<Tensor, T>) {
    // An undefined one is none, and none needs no destroying.
    if (given.defined()) new (&held_) Held(std::in_place_type<Tensor>, std::forward<Given>(given));
  } else if constexpr (std::integral<T>) {
    if constexpr (std::unsigned_integral<T> && sizeof(T) == 8) {
      if (given >> 63 != 0) refuse_too_large(given);
    }
    held_.emplace<std::int64_t>(static_cast<std::int64_t>(given));
  } else if constexpr (std::floating_point<T>) {
    held_.emplace<double>(static_cast<double>(given));
  } else if constexpr (detail::UserStruct<T>) {
    *this = to_value(given);
  } else if constexpr (detail::Text<T>) {
    held_.emplace<std::string>(std::string_view(given));
  } else if constexpr (detail::StdOptional<T>) {
    if (given) *this = *given;
  } else if constexpr (detail::StdMap<T>) {
    Dict& dict = held_.emplace<Dict>();
    for (const auto& [key, value] : given) dict.set(key, value);
  } else if constexpr (detail::StdRange<T>) {
    List& list = held_.emplace<List>();
    // The cast is for vector<bool>, whose elements are proxies.
    for (const auto& element : given) list.push_back(static_cast<const typename T::value_type&>(element));
  } else {
    held_.emplace<Tuple>(std::apply([](const auto&... elements) { return Tuple::of(elements...); }, given));
  }
}

template <class T>
T Value::as() const {
  if constexpr (std::same_as<T, Value>) {
    return *this;
  } else if constexpr (std::same_as<T, bool>) {
    return held<bool>("a bool");
  } else if constexpr (std::integral<T>) {
    return static_cast<T>(integer_within(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  } else if constexpr (std::floating_point<T>) {
    return is<std::int64_t>() ? static_cast<T>(*get_if<std::int64_t>()) : static_cast<T>(held<double>("a number"));
  } else if constexpr (detail::OneOf<T, NoneType, std::string, Tensor> || detail::Container<T>) {
    return is<T>() ? *get_if<T>() : held<T>(std::same_as<T, Tensor> ? "a Tensor" : Value(T()).type_name());
  } else if constexpr (requires(T & out) { from_value(*this, out); }) {
    T out{};
    from_value(*this, out);
    return out;
  } else if constexpr (detail::StdOptional<T>) {
    return is_none() ? T() : T(as<typename T::value_type>());
  } else if constexpr (detail::StdMap<T>) {
    T map;
    for (const Item& item : held<Dict>("a Dict")) map.emplace(item.key, item.value.as<typename T::mapped_type>());
    return map;
  } else if constexpr (detail::StdTuple<T>) {
    const detail::Sequence& elements = sequence(std::tuple_size_v<T>);
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return T{elements[I].template as<std::tuple_element_t<I, T>>()...};
    }
    (std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    static_assert(detail::StdRange<T>, "declare `void from_value(const sheaf::Value&, T&)` beside this type");
    T range;
    for (const Value& element : sequence()) range.insert(range.end(), element.as<typename T::value_type>());
    return range;
  }
}

}  // namespace sheaf
