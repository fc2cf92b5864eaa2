// Where a quantised weight's parts lie in its storage. It is the same for every instruction set.
//
// Rows are padded to whole panels, and columns to whole units, with codes that are 0. In order:
//   words        [band][line][row]   as simd/code_kernels.h says; a line of 16-bit codes has all
//                                    rows' first codes, and then their second ones
//   positions    [band][unit][row]   for 2:4, whose words then hold only the kept codes
//   scales       [band][group][row]
//   zero points  [band][group][row]
//   order        [column]
#pragma once

#include "core/support.h"
#include "cpu/simd/code_kernels.h"

namespace sateen::detail::cpu {

class CodeLayout {
 public:
  CodeLayout(const QuantizedForm& form, void* storage)
      : depth(round_up(form.columns, kCodeDepthUnit)),
        bands(round_up(form.rows, kCodePanelRows) / kBandRows),
        dense_words(depth * form.type().bits / 32 * kBandRows),
        band_words(form.two_of_four ? dense_words / 2 : dense_words),
        band_positions(form.two_of_four ? depth / kCodeDepthUnit * kBandRows : 0),
        band_scales(form.groups() * kBandRows),
        form_(form),
        storage_(static_cast<std::uint32_t*>(storage)) {}

  [[nodiscard]] std::uint32_t* words(std::int64_t band) const {
    return storage_ + band * band_words;
  }
  [[nodiscard]] std::uint32_t* positions(std::int64_t band) const {
    return words(bands) + band * band_positions;
  }
  [[nodiscard]] float* scales(std::int64_t band) const {
    return reinterpret_cast<float*>(positions(bands)) + band * band_scales;
  }
  /// These two are null if the weight has none.
  [[nodiscard]] float* zero_points(std::int64_t band) const {
    return form_.has_zero_points ? scales(bands + band) : nullptr;
  }
  [[nodiscard]] std::int32_t* order() const {
    return form_.has_order ? reinterpret_cast<std::int32_t*>(scales(tables() * bands)) : nullptr;
  }
  [[nodiscard]] std::size_t bytes() const {
    return 4 * (bands * (band_words + band_positions + tables() * band_scales) +
                (form_.has_order ? form_.columns : 0));
  }

  /// Only its groups and depth.
  [[nodiscard]] CodePanel groups() const {
    return {.groups = form_.groups(), .group_size = form_.group_size, .depth = depth};
  }

  /// The words of `spread` that a panel needs.
  [[nodiscard]] std::int64_t spread_words() const {
    return form_.two_of_four ? kCodePanelRows / kBandRows * dense_words : 0;
  }

  /// The panel that starts at a row. A 2:4 one gets its zeros back in `spread`.
  [[nodiscard]] CodePanel panel(const CodeKernels& kernels, std::int64_t row,
                                std::uint32_t* spread) const {
    const std::int64_t first = row / kBandRows;
    CodePanel panel = groups();
    panel.words = form_.two_of_four ? spread : words(first);
    panel.band_words = dense_words;
    panel.scales = scales(first);
    panel.zero_points = zero_points(first);
    for (int band = 0; form_.two_of_four && band < kCodePanelRows / kBandRows; ++band) {
      kernels.spread(form_.format, words(first + band), positions(first + band),
                     depth / kCodeDepthUnit, spread + band * dense_words);
    }
    return panel;
  }

  const std::int64_t depth;
  const std::int64_t bands;
  /// Of one band.
  const std::int64_t dense_words;
  const std::int64_t band_words;
  const std::int64_t band_positions;
  const std::int64_t band_scales;

 private:
  [[nodiscard]] int tables() const { return form_.has_zero_points ? 2 : 1; }

  const QuantizedForm& form_;
  std::uint32_t* storage_;
};

}  // namespace sateen::detail::cpu
