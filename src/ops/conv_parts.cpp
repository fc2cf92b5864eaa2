#include "ops/conv_parts.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "core/support.h"
#include "ops/contraction.h"
#include "plan/devices.h"

namespace sateen::detail {
namespace {

constexpr int kHeightAxis = Convolution::kHeight;

std::int64_t& results_along(Product& p, bool height) { return height ? p.batch[kHeightAxis] : p.m; }
std::int64_t& stride_along(Matrix& matrix, bool height) {
  return height ? matrix.batch_strides[kHeightAxis] : matrix.row_stride;
}

/// The results `first`, `first + period` and so on, whose taps all meet x in the same way.
Product phase_of(Product p, bool height, std::int64_t first, std::int64_t period) {
  ConvAxis& axis = height ? p.conv->height : p.conv->width;
  const std::int64_t spread = axis.input_dilation;
  const std::int64_t tap_period = spread / std::gcd(axis.dilation, spread);
  const auto place = [&](std::int64_t tap) {
    return first * axis.stride + tap * axis.dilation - axis.before;
  };
  std::int64_t tap = 0;
  while (tap < axis.taps && place(tap) % spread != 0) ++tap;

  const std::int64_t taps = ceil_div(axis.taps - tap, tap_period);
  if (taps > 0) p.b.data += tap * axis.tap_stride * size_of(p.b.dtype);
  axis = {.input = axis.input,
          .taps = taps,
          .stride = period * axis.stride / spread,
          .dilation = tap_period * axis.dilation / spread,
          .before = -place(tap) / spread,
          .tap_stride = taps > 1 ? tap_period * axis.tap_stride : 0};
  p.k = p.conv->channels * p.conv->taps();

  std::int64_t& results = results_along(p, height);
  results = ceil_div(results - first, period);
  for (auto* matrices : {&p.outputs, &p.operands}) {
    for (Matrix& matrix : *matrices) {
      std::int64_t& stride = stride_along(matrix, height);
      matrix.data += first * stride * size_of(matrix.dtype);
      stride = results > 1 ? stride * period : 0;
    }
  }
  return p;
}

std::int64_t period_of(const ConvAxis& axis) {
  return axis.input_dilation / std::gcd(axis.stride, axis.input_dilation);
}

/// Past this most phases have no tap, and their launches cost more than the zeros' products.
bool has_few_phases(const Convolution& conv) {
  return period_of(conv.height) * period_of(conv.width) <=
         std::max<std::int64_t>(64, 4 * conv.taps());
}

std::vector<Product> phases_along(std::vector<Product> problems, bool height) {
  std::vector<Product> phases;
  for (Product& p : problems) {
    const std::int64_t period = period_of(height ? p.conv->height : p.conv->width);
    for (std::int64_t first = 0; first < std::min(period, results_along(p, height)); ++first) {
      phases.push_back(phase_of(p, height, first, period));
    }
  }
  return phases;
}

/// Phases run one by one, so none can finish a reduction or knows its place in the whole.
bool has_separable_epilogue(const Product& p) {
  return p.indices.empty() && std::ranges::all_of(p.program.results, [](const Result& result) {
           return result.reduction == Reduction::none;
         });
}

/// The strides in x and in the weight of one axis that runs over all channels and taps.
std::optional<std::array<std::int64_t, 2>> strides_along_k(const Product& p) {
  struct Run {
    std::int64_t size, in_x, in_weight;
  };
  const ConvAxis& height = p.conv->height;
  const ConvAxis& width = p.conv->width;
  std::array runs = {
      Run{p.conv->channels, p.a.column_stride, p.b.column_stride},
      Run{width.taps, p.a.row_stride * width.dilation, width.tap_stride},
      Run{height.taps, p.a.batch_strides[kHeightAxis] * height.dilation, height.tap_stride}};
  std::ranges::sort(runs, {}, [](const Run& run) { return std::abs(run.in_x); });
  Run all{1, 0, 0};
  for (const Run& run : runs) {
    if (run.size == 1) continue;
    if (all.size == 1) {
      all = run;
    } else if (run.in_x == all.size * all.in_x && run.in_weight == all.size * all.in_weight) {
      all.size *= run.size;
    } else {
      return std::nullopt;
    }
  }
  return std::array{all.in_x, all.in_weight};
}

/// Makes `p` a plain product if that loses nothing.
void try_as_product(Product& p, const Packed* matrix) {
  const Convolution& conv = *p.conv;
  const std::int64_t rows = p.batch[kHeightAxis];
  const bool depthwise = conv.channels == 1 && p.batch[Convolution::kGroups] > 1;
  if (!reads_only_x(conv.height, rows) || !reads_only_x(conv.width, p.m) || depthwise ||
      conv.algorithm == ConvAlgorithm::winograd || (p.packed && matrix == nullptr)) {
    return;
  }
  const auto along_k = strides_along_k(p);
  const std::int64_t down = rows > 1 ? p.a.batch_strides[kHeightAxis] * conv.height.stride : 0;
  const std::int64_t across = p.m > 1 ? p.a.row_stride * conv.width.stride : 0;
  // Tiles that each took one row of the map would be mostly empty.
  if (!along_k || (rows > 1 && p.m > 1 && down != across * p.m)) return;

  p.a.batch_strides[kHeightAxis] = down;
  p.a.row_stride = across;
  p.a.column_stride = (*along_k)[0];
  p.b.column_stride = (*along_k)[1];
  if (matrix != nullptr) {
    p.b = matrix->matrix;
    p.b.batch_strides = {0, 0, 0};
  }
  p.conv.reset();
  refold(p);
}

/// The epilogue runs on zeros.
void drop_product(Product& p) {
  p.a = p.b = {.dtype = p.a.dtype, .batch_strides = {0, 0, 0}};
  p.k = 0;
  p.packed = false;
  p.conv.reset();
  refold(p);
}

}  // namespace

bool reads_only_x(const ConvAxis& axis, std::int64_t results) {
  const std::int64_t last = (results - 1) * axis.stride + (axis.taps - 1) * axis.dilation;
  return axis.input_dilation == 1 && axis.before == 0 && last < axis.input;
}

std::vector<Product> conv_parts(Product whole, const Packed* matrix) {
  if (whole.conv->height.input == 0 || whole.conv->width.input == 0) whole.k = 0;
  const bool phased = whole.k > 0 && whole.conv->dilates_input() && has_separable_epilogue(whole) &&
                      has_few_phases(*whole.conv) && !backend_for(whole.device).joins_phases(whole);
  std::vector<Product> parts;
  parts.push_back(std::move(whole));
  if (phased) {
    parts = phases_along(phases_along(std::move(parts), true), false);
    std::ranges::stable_sort(parts, std::greater(), &Product::k);
  }
  for (Product& part : parts) {
    if (part.k == 0) {
      drop_product(part);
    } else if (!phased) {
      try_as_product(part, matrix);
    }
  }
  return parts;
}

}  // namespace sateen::detail
