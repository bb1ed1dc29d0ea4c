// The row of core/kernels/rows-inl.h, for SIMD vectors. Include once per target, after reductions-inl.h.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

/// The fold of a vector's lanes, in every lane.
template <class Fold, class T>
SHEAF_INLINE Pack<T> across_lanes(Pack<T> x) {
  const typename Pack<T>::Tag tag;
  if constexpr (std::same_as<Fold, SumFold>) return hn::SumOfLanes(tag, x.raw);
  if (!in_all_lanes(x == x)) return Pack<T>(NAN);
  return std::same_as<Fold, MaxFold> ? hn::MaxOfLanes(tag, x.raw) : hn::MinOfLanes(tag, x.raw);
}

/// One group of a block.
template <class Functor, class T>
class Row {
  static constexpr RowOperands counts = Functor::operands;
  static constexpr int lanes = lanes_of<T>, first_input = counts.outputs + counts.row_outputs,
                       first_row_input = first_input + counts.inputs, operands = first_row_input + counts.row_inputs;

 public:
  using Value = Pack<T>;

  SHEAF_INLINE explicit Row(const RowArguments& block)
      : block_(block),
        is_along_(block.is_along),
        step_(block.step),
        whole_(is_along_ ? block.length / lanes : block.length),
        vectors_(is_along_ ? (block.length + lanes - 1) / lanes : block.length),
        last_offset_(is_along_ ? block.length - lanes : (block.length - 1) * step_),
        kept_(reinterpret_cast<T*>(block.kept)),
        length_(static_cast<double>(block.length)),
        first_positions_(is_along_ ? hn::Iota(typename Value::Tag(), 0) : Value(0).raw) {}

  SHEAF_INLINE void go_to(std::int64_t group) {
    for (int i = 0; i < operands; ++i)
      data_[i] = reinterpret_cast<T*>(block_.operands[i].data) + group * block_.operands[i].group_step;
    sum_so_far_ = Value(0);
  }

  /// One vector. The last along a row may start early, so as to be whole; its first `seen` lanes are then old.
  struct At {
    SHEAF_INLINE Value operator[](int i) const { return load(row.data_[first_input + i] + offset); }
    SHEAF_INLINE void put(int i, Value value) const { value.store(row.data_[i] + offset); }
    SHEAF_INLINE Value keep(Value value) const { return value.store(row.kept_ + number * lanes), value; }
    SHEAF_INLINE Value kept(const auto& /*again*/) const { return load(row.kept_ + number * lanes); }
    SHEAF_INLINE Value sum_before(Value value) const {
      // Not std::exchange, which is compiled for another instruction set and, unless it is inlined, garbles a vector.
      if (const Value before = row.sum_so_far_; !row.is_along_) return row.sum_so_far_ = before + value, before;
      T sums[lanes], total = hn::GetLane(row.sum_so_far_.raw);
      value.store(sums);
      for (int i = seen; i < lanes; ++i) total += std::exchange(sums[i], total);
      row.sum_so_far_ = Value(total);
      return load(sums);
    }

    Row& row;
    std::int64_t number, offset;
    int seen;
    Value position;
  };

  /// Goes by halves over blocks of vectors, as a reduction does, which keeps the rounding of a long sum small.
  template <class Fold, class F>
  SHEAF_INLINE Value fold(const F f) {
    constexpr std::int64_t block = 128;
    const Value identity(Fold::template identity<T>());
    Value waiting[48], total;
    int depth = 0;
    for (std::int64_t i = 0, done = 0;; ++done) {
      total = identity;
      const std::int64_t end = std::min(i + block, vectors_);
      for (const std::int64_t body = std::min(end, whole_); i + 4 <= body; i += 4) {
        Value parts[4];
        for (int j = 0; j < 4; ++j) {
          At at = vector(i + j, (i + j) * step_);
          parts[j] = f(at);
        }
        total =
            Fold::combine(total, Fold::combine(Fold::combine(parts[0], parts[1]), Fold::combine(parts[2], parts[3])));
      }
      for (; i < end; ++i) {
        At at = vector(i, std::min(i * step_, last_offset_));
        total = Fold::combine(total, select(first_positions_ < Value(at.seen), identity, f(at)));
      }
      if (i == vectors_) break;
      for (std::int64_t pairs = done; pairs % 2 == 1; pairs /= 2) total = Fold::combine(waiting[--depth], total);
      waiting[depth++] = total;
    }
    while (depth > 0) total = Fold::combine(waiting[--depth], total);
    return is_along_ ? across_lanes<Fold>(total) : total;
  }

  template <class F>
  SHEAF_INLINE void each(const F f) {
    for (std::int64_t i = 0; i < vectors_; ++i) {
      At at = vector(i, std::min(i * step_, last_offset_));
      f(at);
    }
  }

  SHEAF_INLINE Value get(int i) const {
    return is_along_ ? Value(*data_[first_row_input + i]) : load(data_[first_row_input + i]);
  }
  SHEAF_INLINE void put(int i, Value value) const {
    is_along_ ? void(*data_[counts.outputs + i] = hn::GetLane(value.raw)) : value.store(data_[counts.outputs + i]);
  }
  SHEAF_INLINE bool wants(int i) const { return block_.operands[i].is_wanted; }
  SHEAF_INLINE Value length() const { return length_; }
  SHEAF_INLINE void require(Mask<T> condition, Value /*value*/) { is_accepted &= in_all_lanes(condition); }

  bool is_accepted = true;

 private:
  SHEAF_INLINE At vector(std::int64_t number, std::int64_t offset) {
    const Value start = hn::Set(typename Value::Tag(), static_cast<T>(is_along_ ? offset : number));
    return {*this, number, offset, static_cast<int>(number * step_ - offset), first_positions_ + start};
  }

  const RowArguments& block_;
  bool is_along_;
  std::int64_t step_, whole_, vectors_, last_offset_;
  T *data_[operands], *kept_;
  Value length_, first_positions_, sum_so_far_;
};

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
