// Moves quantised weights into and out of the layout of layout.h.
#include <cstring>

#include "cpu/backend.h"
#include "cpu/quant/layout.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// Positions 0 and 1, in every group of a word.
constexpr std::uint32_t kPaddingPositions = 0x44444444;

/// Exchanges the bits of a word that `mask` covers with those `shift` above them.
constexpr std::uint32_t exchanged(std::uint32_t word, std::uint32_t mask, int shift) {
  const std::uint32_t difference = (word ^ word >> shift) & mask;
  return word ^ difference ^ difference << shift;
}

/// From four bytes of a portable row to a word, and back.
constexpr std::uint32_t to_word(QuantizedFormat format, std::uint32_t bytes) {
  if (format == QuantizedFormat::int4) return exchanged(exchanged(bytes, 0xFF00, 8), 0x00F000F0, 4);
  return bytes ^ zero_word(format);
}
constexpr std::uint32_t from_word(QuantizedFormat format, std::uint32_t word) {
  if (format == QuantizedFormat::int4) return exchanged(exchanged(word, 0x00F000F0, 4), 0xFF00, 8);
  return word ^ zero_word(format);
}
static_assert(to_word(QuantizedFormat::int4, 0x76543210) == 0x73625140);

/// Moves a row's bytes to or from pieces that are a band's rows apart. A short last piece keeps the
/// rest of what it had.
template <class Piece, class Byte>
void move_row(Byte* row, std::int64_t bytes, Piece* pieces, QuantizedFormat format) {
  const auto move = [&](std::int64_t at, std::size_t count) {
    Piece& piece = pieces[at / sizeof(Piece) * kBandRows];
    std::uint32_t plain = from_word(format, piece);
    if constexpr (std::is_const_v<Byte>) {
      std::memcpy(&plain, row + at, count);
      piece = static_cast<Piece>(to_word(format, plain));
    } else {
      std::memcpy(row + at, &plain, count);
    }
  };
  constexpr std::int64_t kSize = sizeof(Piece);
  std::int64_t at = 0;
  for (; at + kSize <= bytes; at += kSize) move(at, kSize);
  if (at < bytes) move(at, bytes - at);
}

/// Into the storage if the codes are const, and else out of it.
void move_band(auto& codes, const CodeLayout& layout, std::int64_t band) {
  // Its codes are their own words.
  constexpr QuantizedFormat kAsIs = QuantizedFormat::fp8;
  const QuantizedForm& form = codes.form;
  const auto move_table = [&](auto& table, std::int64_t row, float* to) {
    using Byte = std::remove_reference_t<decltype(*codes.codes.data())>;
    move_row(reinterpret_cast<Byte*>(&table[row * form.groups()]), 4 * form.groups(),
             reinterpret_cast<std::uint32_t*>(to), kAsIs);
  };
  for (std::int64_t row = band * kBandRows, lane = 0; row < form.rows && lane < kBandRows;
       ++row, ++lane) {
    auto* const own = &codes.codes[row * form.row_bytes()];
    if (form.type().bits == 16) {
      move_row(own, form.row_bytes(), reinterpret_cast<std::uint16_t*>(layout.words(band)) + lane,
               kAsIs);
    } else {
      move_row(own, form.row_bytes(), layout.words(band) + lane, form.format);
    }
    if (form.two_of_four) {
      move_row(&codes.positions[row * form.position_bytes()], form.position_bytes(),
               layout.positions(band) + lane, kAsIs);
    }
    move_table(codes.scales, row, layout.scales(band) + lane);
    if (form.has_zero_points) move_table(codes.zero_points, row, layout.zero_points(band) + lane);
  }
}

void for_each_task(std::int64_t tasks, auto work) {
  if (tasks == 0) return;
  in_parallel(static_cast<int>(std::min<std::int64_t>(num_threads(), tasks)), tasks,
              [&](Tasks& own) {
                while (const auto task = own.take()) work(*task);
              });
}

void expand_panel(const Quantized& weight, std::int64_t row, const Strided& out) {
  constexpr std::int64_t kDepth = 64;
  const QuantizedForm& form = weight.form;
  const CodeLayout layout(form, weight.storage.get());
  const Kernels& plain = kernels();
  const CodeKernels& own = code_kernels();
  const std::shared_ptr<void> spread = allocate(4 * layout.spread_words());
  const CodePanel panel = layout.panel(own, row, static_cast<std::uint32_t*>(spread.get()));
  const std::int64_t width = plain.panel_columns;
  alignas(kCacheLine) std::array<float, kDepth * kCodePanelRows> floats;
  for (std::int64_t k = 0; k < form.columns; k += kDepth) {
    const std::int64_t depth = std::min(kDepth, layout.depth - k);
    own.decode[static_cast<int>(form.format)](panel, k, depth, floats.data());
    for (std::int64_t first = 0; first < kCodePanelRows && row + first < form.rows;
         first += width) {
      for (std::int64_t i = 0; i < std::min(depth, form.columns - k); ++i) {
        const std::int64_t column = form.has_order ? layout.order()[k + i] : k + i;
        plain.store({&floats[first * depth + i * width], 0}, 1,
                    std::min(width, form.rows - row - first),
                    out.at(row + first, column).transposed());
      }
    }
  }
}

class CpuQuantizedBackend final : public QuantizedBackend {
 public:
  [[nodiscard]] Quantized lay_out(const Codes& codes, Device device,
                                  const Context& /*context*/) const override {
    Quantized weight{device, codes.shape, codes.dtype, codes.form, {}};
    weight.form.bytes = CodeLayout(codes.form, nullptr).bytes();
    weight.storage = allocate(weight.form.bytes);
    const CodeLayout layout(codes.form, weight.storage.get());
    for_each_task(layout.depth > 0 ? layout.bands : 0, [&](std::int64_t band) {
      std::fill_n(layout.words(band), layout.band_words, zero_word(codes.form.format));
      std::fill_n(layout.positions(band), layout.band_positions, kPaddingPositions);
      std::fill_n(layout.scales(band), layout.band_scales, 0);
      if (codes.form.has_zero_points) std::fill_n(layout.zero_points(band), layout.band_scales, 0);
      move_band(codes, layout, band);
    });
    std::ranges::copy(codes.order, layout.order());
    return weight;
  }

  void read_back(const Quantized& weight, Codes& codes, const Context& /*context*/) const override {
    const CodeLayout layout(weight.form, weight.storage.get());
    for_each_task(layout.depth > 0 ? layout.bands : 0,
                  [&](std::int64_t band) { move_band(codes, layout, band); });
    std::copy_n(layout.order(), codes.order.size(), codes.order.begin());
  }

  void expand(const Quantized& weight, const TensorView& out,
              const Context& /*context*/) const override {
    const Strided matrix{static_cast<std::byte*>(out.data), out.dtype, out.strides[0],
                         out.strides[1]};
    for_each_task(ceil_div(weight.form.rows, kCodePanelRows), [&](std::int64_t panel) {
      expand_panel(weight, panel * kCodePanelRows, matrix);
    });
  }
};

}  // namespace

const QuantizedBackend& quantized_backend() {
  static const CpuQuantizedBackend instance;
  return instance;
}

}  // namespace sateen::detail::cpu
