// The opcodes are those of Python's pickletools, for protocols 2 to 5.

#include "core/files/torch/pickle.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <map>

#include "core/base/fail.h"

namespace sheaf::detail {

using Kind = Pickled::Kind;

namespace {

[[noreturn]] void refuse_part(const char* wanted) {
  fail("its pickle is damaged: it lacks {} where one belongs", wanted);
}

}  // namespace

std::int64_t Pickled::as_integer() const {
  if (kind != Kind::integer && kind != Kind::boolean) refuse_part("an integer");
  return integer;
}

std::string_view Pickled::as_text() const {
  if (kind != Kind::text) refuse_part("a string");
  return text;
}

const Pickled& Pickled::operator[](std::size_t position) const {
  if (position >= items.size()) refuse_part("an element of a tuple");
  return *items[position];
}

const Pickled* Pickled::find(std::string_view key) const {
  for (std::size_t i = 0; has_keys && i < items.size(); i += 2) {
    if (items[i]->kind == Kind::text && items[i]->text == key) return items[i + 1];
  }
  return nullptr;
}

class Pickle::Machine {
 public:
  Machine(Pickle& pickle, std::string_view& bytes) : pickle_(pickle), bytes_(bytes) {}

  const Pickled& run() {
    for (;; ++pickle_.steps_) {
      if (pickle_.steps_ == most_steps) fail("its pickle takes over {} steps; keep bulk data in tensors", most_steps);
      const char opcode = take(1)[0];
      if (opcode == '.') return *pop();
      if (!make_plain_value(opcode) && !make_container(opcode) && !make_object(opcode) && !keep_books(opcode))
        fail("its pickle is damaged, or older than protocol 2: it has the opcode {:#04x}",
             static_cast<std::uint8_t>(opcode));
    }
  }

 private:
  /// A step may make an object, which takes a hundred times the memory.
  static constexpr std::size_t most_steps = 10'000'000;

  bool make_plain_value(char opcode) {
    switch (opcode) {
      case 'N': push(Kind::none); break;
      case '\x88':
      case '\x89': push(Kind::boolean).integer = opcode == '\x88' ? 1 : 0; break;
      case 'K': push(Kind::integer).integer = number<std::uint8_t>(); break;
      case 'M': push(Kind::integer).integer = number<std::uint16_t>(); break;
      case 'J': push(Kind::integer).integer = number<std::int32_t>(); break;
      case 'I': push_digits(line()); break;
      case '\x8a': push_long(counted<std::uint8_t>()); break;
      case '\x8b': push_long(counted<std::uint32_t>()); break;
      case 'G': push(Kind::real).real = std::bit_cast<double>(__builtin_bswap64(number<std::uint64_t>())); break;
      case 'U':
      case '\x8c': push(Kind::text).text = counted<std::uint8_t>(); break;
      case 'T':
      case 'X': push(Kind::text).text = counted<std::uint32_t>(); break;
      case '\x8d': push(Kind::text).text = counted<std::uint64_t>(); break;
      case 'C': push(Kind::bytes).text = counted<std::uint8_t>(); break;
      case 'B': push(Kind::bytes).text = counted<std::uint32_t>(); break;
      case '\x8e':
      case '\x96': push(Kind::bytes).text = counted<std::uint64_t>(); break;
      default: return false;
    }
    return true;
  }

  bool make_container(char opcode) {
    switch (opcode) {
      case ')': push(Kind::tuple); break;
      case '\x85':
      case '\x86':
      case '\x87': collect(Kind::tuple, static_cast<std::size_t>(opcode - '\x84')); break;
      case 't': collect(Kind::tuple, since_mark()); break;
      case ']':
      case '\x8f': push(Kind::list); break;
      case 'l':
      case '\x91': collect(Kind::list, since_mark()); break;
      case '}': push(Kind::dict).has_keys = true; break;
      case 'a': extend(1, false); break;
      case 'e':
      case '\x90': extend(since_mark(), false); break;
      case 's': extend(2, true); break;
      case 'u': extend(since_mark(), true); break;
      default: return false;
    }
    return true;
  }

  bool make_object(char opcode) {
    switch (opcode) {
      case 'c': {
        const std::string_view module = line();
        push_name(module, line());
        break;
      }
      case '\x93': {
        const std::string_view name = pop()->as_text();
        push_name(pop()->as_text(), name);
        break;
      }
      case 'R': push_call(Kind::call); break;
      // The arguments by name are left out.
      case '\x92': pop(); [[fallthrough]];
      case '\x81': push_call(Kind::instance); break;
      case 'o':
        collect(Kind::tuple, std::max<std::size_t>(since_mark(), 1) - 1);
        push_call(Kind::instance);
        break;
      case 'b': {
        const Pickled* state = pop();
        top().state = state;
        break;
      }
      case 'Q': {
        Pickled* identity = pop();
        // An old PyTorch saves a module's class so, together with its source code.
        if (identity->items.size() > 1 && identity->items[0]->text == "module") {
          stack_.push_back(identity->items[1]);
        } else {
          push(Kind::reference).arguments = identity;
        }
        break;
      }
      default: return false;
    }
    return true;
  }

  bool keep_books(char opcode) {
    switch (opcode) {
      case '\x80':
        if (const int protocol = number<std::uint8_t>(); protocol > 5)
          fail("its pickle has protocol {}, and sheaf reads 2 to 5", protocol);
        break;
      // The length of a frame, and the mark of a buffer that may not be written.
      case '\x95': take(8); break;
      case '\x98': break;
      case '(': marks_.push_back(stack_.size()); break;
      case '0': marks_.empty() || marks_.back() < stack_.size() ? void(pop()) : marks_.pop_back(); break;
      case '1': stack_.resize(stack_.size() - since_mark()); break;
      case '2': stack_.push_back(&top()); break;
      case 'q': remember(number<std::uint8_t>()); break;
      case 'r': remember(number<std::uint32_t>()); break;
      case '\x94': remember(memo_.size()); break;
      case 'h': recall(number<std::uint8_t>()); break;
      case 'j': recall(number<std::uint32_t>()); break;
      default: return false;
    }
    return true;
  }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size()) fail("its pickle ends early, so it was cut short");
    return std::exchange(bytes_, bytes_.substr(count)).substr(0, count);
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  template <class Count>
  std::string_view counted() {
    return take(number<Count>());
  }

  std::string_view line() {
    const std::string_view text = take(bytes_.find('\n'));
    take(1);
    return text;
  }

  Pickled& push(Kind kind) { return *stack_.emplace_back(&pickle_.objects_.emplace_back(Pickled{kind, false, {}})); }

  /// The first of the last `count` on the stack, none of which may lie before a mark.
  std::vector<Pickled*>::iterator last(std::size_t count) {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) refuse_part("an object");
    return stack_.end() - static_cast<std::ptrdiff_t>(count);
  }

  Pickled& top() { return **last(1); }

  Pickled* pop() {
    Pickled* object = &top();
    stack_.pop_back();
    return object;
  }

  std::size_t since_mark() {
    if (marks_.empty()) refuse_part("a mark");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void collect(Kind kind, std::size_t count) {
    std::vector<Pickled*> items(last(count), stack_.end());
    stack_.resize(stack_.size() - count);
    push(kind).items = std::move(items);
  }

  void extend(std::size_t count, bool has_keys) {
    Pickled& target = **last(count + 1);
    const bool is_object = target.kind == Kind::call || target.kind == Kind::instance;
    if (is_object && target.items.empty()) target.has_keys = has_keys;
    if (!is_object && target.kind != Kind::list && target.kind != Kind::dict) refuse_part("a container");
    if (target.has_keys != has_keys || (has_keys && count % 2 != 0)) refuse_part("a key");
    target.items.insert(target.items.end(), last(count), stack_.end());
    stack_.resize(stack_.size() - count);
  }

  void push_digits(std::string_view digits) {
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, push(Kind::integer).integer).ptr != end) refuse_part("an integer");
  }

  void push_long(std::string_view bytes) {
    Pickled& value = push(bytes.size() > 8 ? Kind::long_integer : Kind::integer);
    value.text = bytes;
    value.integer = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value.integer, bytes.data(), std::min<std::size_t>(bytes.size(), 8));
  }

  void push_name(std::string_view module, std::string_view name) {
    // No name that we know is longer, and a long text may be used again and again.
    push(Kind::name).text =
        pickle_.names_.emplace_back(fmt::format("{}.{}", module.substr(0, 100), name.substr(0, 100)));
  }

  void push_call(Kind kind) {
    const Pickled *arguments = pop(), *maker = pop();
    if (arguments->kind != Kind::tuple) refuse_part("a tuple of arguments");
    Pickled& result = push(kind);
    result.maker = maker, result.arguments = arguments;
  }

  void remember(std::size_t number) { memo_[number] = &top(); }

  void recall(std::size_t number) {
    const auto found = memo_.find(number);
    if (found == memo_.end()) refuse_part("an earlier object");
    stack_.push_back(found->second);
  }

  Pickle& pickle_;
  std::string_view& bytes_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::size_t, Pickled*> memo_;
};

Pickle::Pickle(std::string_view& bytes) : size_(bytes.size()) {
  root_ = &Machine(*this, bytes).run();
  size_ -= bytes.size();
}

}  // namespace sheaf::detail
