// The general product. It cuts `b` into blocks that stay in the L2 cache, and each block into panels a few vectors
// wide. Six rows of `a` at a time then meet every panel, with all their sums in registers.

namespace sheaf::detail::cpu::HWY_NAMESPACE {

template <class T>
class PanelProduct {
 public:
  explicit PanelProduct(const Gemm& job)
      : a_(job.a), b_(job.b), ending_(job), gate_(job.gate.as<const T>()), n_(job.n), k_(job.k) {}

  void run(std::int64_t first_row, std::int64_t end_row) {
    // Rows that are far apart evict each other, so they are packed too if they will be read often.
    const bool is_usable = b_.column_stride == 1 && (b_.row_stride <= 64 || end_row - first_row <= 12);
    const std::int64_t panels = is_usable ? 1 : (std::min(n_, block_size) + panel_width - 1) / panel_width;
    const Scratch<T> packed(is_usable && n_ % lanes == 0 ? 1 : std::min(k_, block_size) * panels * panel_width);
    const Ending<T> whole = ending_;
    for (std::int64_t column = 0; column < n_; column += block_size) {
      const std::int64_t width = std::min(block_size, n_ - column);
      for (std::int64_t start = 0; start < k_; start += block_size) {
        depth_ = std::min(block_size, k_ - start);
        ending_ = whole;
        if (start > 0) ending_.addend = whole.c, ending_.addend_stride = n_;
        if (start + depth_ < k_) ending_.rectifies = false;
        const std::int64_t rest = width % panel_width, body = width - rest;
        const T* given = b_.at(start, column);
        Panels whole_panels = {given, b_.row_stride, 1}, last = {given + body, b_.row_stride, 1};
        if (!is_usable) {
          pack(given, width, packed.data, panel_width);
          whole_panels = {packed.data, panel_width, depth_}, last = {packed.data + body * depth_, panel_width, depth_};
        } else if (rest % lanes != 0) {
          // Rows that lie close together keep a narrow panel in the L1 cache.
          pack(last.data, rest, packed.data, padded<T>(rest));
          last = {packed.data, padded<T>(rest), depth_};
        }
        for (std::int64_t row = first_row, rows = 0; row < end_row; row += rows) {
          // Eight rows go better as four and four than as six and two.
          const std::int64_t left = end_row - row;
          rows = left >= 6 && left != 8 ? 6 : (left >= 4 ? 4 : std::min<std::int64_t>(left, 2));
          const T* a = a_.at(row, start);
          if (body > 0) (this->*kernel_for(rows, panel_width))(a, whole_panels, row, column, body);
          if (rest > 0) (this->*kernel_for(rows, rest))(a, last, row, column + body, rest);
        }
      }
    }
  }

 private:
  /// Six rows of sums, one of the panel and one of `a` fill 15 of AVX2's 16 registers, or 29 of AVX-512's 32.
  static constexpr int lanes = lanes_of<T>, panel_vectors = sizeof(Pack<T>) == 64 ? 4 : 2,
                       panel_width = panel_vectors * lanes;
  static constexpr std::int64_t block_size = 1024 / sizeof(T);

  struct Panels {
    const T* data;
    /// From one row to the next, and from one panel to the next for each of its columns.
    std::int64_t row_step, column_step;
  };

  using Kernel = void (PanelProduct::*)(const T*, const Panels&, std::int64_t, std::int64_t, std::int64_t) const;

  static Kernel kernel_for(std::int64_t rows, std::int64_t width) {
    static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array<Kernel, sizeof...(I)>{
          &PanelProduct::sweep<std::max(I / panel_vectors * 2, 1), I % panel_vectors + 1>...};
    }
    (std::make_integer_sequence<int, 4 * panel_vectors>());
    return table[static_cast<std::size_t>(rows / 2 * panel_vectors + (width - 1) / lanes)];
  }

  /// One panel after another, each row by row, with zeros up to a whole vector.
  void pack(const T* from, std::int64_t width, T* packed, std::int64_t row_step) const {
    const auto put = [packed, row_step, depth = depth_](std::int64_t p, std::int64_t j, Pack<T> vector, int /*count*/) {
      vector.store(packed + (j & -panel_width) * depth + p * row_step + (j & (panel_width - 1)));
    };
    if (b_.column_stride != 1) return for_each_transposed(from, b_.column_stride, width, depth_, put);
    const std::int64_t depth = depth_, stride = b_.row_stride, body = width & -lanes;
    for (std::int64_t p = 0; body > 0 && p < depth; ++p) {
      for (std::int64_t j = 0; j < body; j += lanes) put(p, j, load(from + p * stride + j), 0);
    }
    // By itself, so that its mask is made once.
    const auto rest = static_cast<int>(width & (lanes - 1));
    for (std::int64_t p = 0; rest > 0 && p < depth; ++p) put(p, body, Pack<T>::load(from + p * stride + body, rest), 0);
  }

  /// `width` is that of whole panels, or of a single narrow one.
  template <int Rows, int Vectors>
  void sweep(const T* a, const Panels& b, std::int64_t row, std::int64_t column, std::int64_t width) const {
    const auto each = static_cast<int>(std::min<std::int64_t>(width, panel_width));
    for (std::int64_t j = 0; j < width; j += panel_width)
      multiply<Rows, Vectors>(a, b.data + j * b.column_step, b.row_step, row, column + j, each);
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] void multiply(const T* a, const T* b, std::int64_t b_step, std::int64_t row, std::int64_t column,
                                  int width) const {
    Pack<T> sums[Rows][Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Pack<T>(0);
    const std::int64_t a_row = a_.row_stride, a_step = a_.column_stride, depth = depth_;
    for (std::int64_t p = 0; p < depth; ++p) {
      Pack<T> right[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) right[v] = load(b + p * b_step + v * lanes);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const Pack<T> left = hn::Set(typename Pack<T>::Tag(), a[p * a_step + r * a_row]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(left, right[v], sums[r][v]);
      }
    }
    // As `Ending::finish`, but deciding once for all vectors: in a shallow product this is most of the work.
    const int last = width - (Vectors - 1) * lanes;
    if (ending_.addend != nullptr) {
      const T* addend = ending_.addend + row * ending_.addend_stride + column;
#pragma GCC unroll 24
      for (int i = 0; i < Rows * Vectors; ++i) {
        const int r = i / Vectors, v = i % Vectors;
        sums[r][v] =
            sums[r][v] + Pack<T>::load(addend + r * ending_.addend_stride + v * lanes, v + 1 < Vectors ? lanes : last);
      }
    }
    if (ending_.rectifies) {
#pragma GCC unroll 24
      for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = rectify(sums[i / Vectors][i % Vectors]);
    }
    const std::int64_t n = n_;
    if (gate_ != nullptr) {
      const T* gate = gate_ + row * n + column;
#pragma GCC unroll 24
      for (int i = 0; i < Rows * Vectors; ++i) {
        const int r = i / Vectors, v = i % Vectors;
        sums[r][v] =
            ByFirst<Relu>::value(sums[r][v], Pack<T>::load(gate + r * n + v * lanes, v + 1 < Vectors ? lanes : last));
      }
    }
    T* c = ending_.c + row * n + column;
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      const int r = i / Vectors, v = i % Vectors;
      sums[r][v].store(c + r * n + v * lanes, v + 1 < Vectors ? lanes : last);
    }
  }

  Strided<T> a_, b_;
  Ending<T> ending_;
  /// A product that has one is no deeper than a block.
  const T* gate_;
  std::int64_t n_, k_;
  /// Of the block at work.
  std::int64_t depth_ = 0;
};

}  // namespace sheaf::detail::cpu::HWY_NAMESPACE
