#include "cpu/conv/depthwise.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "cpu/product/blocking.h"

namespace sateen::detail::cpu {
namespace {

/// The most pixels of a strip.
constexpr std::int64_t kStrip = 8;
/// A wider group fills the dense loop's panels by itself.
constexpr std::int64_t kMaxGroupChannels = 32;

/// ResNeXt's and RegNet's layers. No vector of filters then straddles the end of a group.
bool has_narrow_groups(const Product& problem) {
  const Convolution& conv = *problem.conv;
  return conv.channels == problem.n && problem.n <= kMaxGroupChannels &&
         std::has_single_bit(static_cast<std::uint64_t>(problem.n)) && conv.width.taps == 3 &&
         conv.height.taps <= 3 && slides(conv);
}

/// Lays out the filters of whole groups, or of a part of one, with a row for each k.
void load_narrow_groups(const Kernels& kernels, const Product& problem, Range filters, Rows to) {
  const std::int64_t channels = problem.conv->channels;
  const std::int64_t width = std::min(channels, filters.size());
  // A load writes whole vectors, so it cannot go straight to its place among the other groups.
  alignas(kCacheLine) std::array<float, 9 * kMaxGroupChannels * kMaxGroupChannels> group;
  for (std::int64_t done = 0; done < filters.size(); done += width) {
    const std::int64_t first = (filters.begin + done) % channels;
    load_taps(kernels, problem, (filters.begin + done) / channels, {first, first + width},
              {0, problem.conv->taps()}, {0, channels}, {group.data(), kMaxGroupChannels});
    for (std::int64_t k = 0; k < problem.k; ++k) {
      std::copy_n(&group[k * kMaxGroupChannels], width, to.data + k * to.stride + done);
    }
  }
  for (std::int64_t k = 0; k < problem.k; ++k) {
    std::fill(to.data + k * to.stride + filters.size(),
              to.data + k * to.stride + round_up(filters.size(), kernels.lanes), 0.0f);
  }
}

}  // namespace

Product in_lanes(const Product& problem) {
  if (problem.conv->channels == 1) return across_groups(problem);
  // A group's channels continue those of the one before, in all but the filter.
  Product p = problem;
  p.n *= std::exchange(p.batch[Convolution::kGroups], 1);
  return p;
}

HeldLayout lane_panels(const Kernels& kernels, const Product& problem) {
  if (problem.conv->channels == 1) return filter_panels(kernels, problem);
  return filter_layout(
      kernels, problem, kPanelsForm, problem.k,
      [&](std::int64_t /*group*/, Range filters, float* to) {
        load_narrow_groups(kernels, problem, filters, {to, panel_width(kernels, problem)});
      });
}

std::optional<DepthwiseTile> DepthwiseTile::of(const Product& problem) {
  const Convolution& conv = *problem.conv;
  if (problem.batch[Convolution::kGroups] == 1 || conv.dilates_input()) return std::nullopt;
  if (conv.channels > 1 && !has_narrow_groups(problem)) return std::nullopt;
  const std::int64_t most = block_floats() / kTileColumns;
  const std::int64_t rows = problem.batch[Convolution::kHeight];
  for (const std::int64_t side : {64, 24, 12, kTileRows}) {
    const DepthwiseTile tile{Cut(rows, std::min<std::int64_t>(side / 3, 8), 1).size(0),
                             Cut(problem.m, side, side % kStrip == 0 ? kStrip : kTileRows).size(0)};
    if (tile.copied_pixels(in_lanes(problem)) <= most) return tile;
  }
  return std::nullopt;
}

std::int64_t DepthwiseTile::copied_pixels(const Product& problem) const {
  if (is_channels_last_float32(problem.a) && problem.n % kMaxLanes == 0) return 0;
  const Convolution& conv = *problem.conv;
  return std::min(reach(conv.height, height), conv.height.input) *
         std::min(reach(conv.width, width), conv.width.input);
}

DepthwiseWorker::DepthwiseWorker(const Kernels& kernels, const Product& problem,
                                 const Product& flat, const DepthwiseTile& tile,
                                 const Partition& parts, Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      flat_(flat),
      parts_(parts),
      epilogue_(epilogue),
      tiling_(tile.tiling(problem)),
      windows_(kernels, problem, tile.copied_pixels(problem), kTileColumns, arena),
      sums_(arena.take<float>(kTallTileSize)),
      raw_weights_(arena.take<float>(problem.packed ? 0 : problem.k * kTileColumns)) {}

void DepthwiseWorker::run(std::int64_t task) {
  for_each_cell(parts_, task, [&](std::int64_t group, Range tiles, Range channels) {
    const Panels b = weights(group, channels);
    // Whole vectors are read and finished in place, and only the last, partial one is copied.
    std::int64_t whole = channels.size() & -kernels_.lanes;
    if (whole == 0 || !is_channels_last_float32(problem_.a)) whole = channels.size();
    Panels last = b.from(whole / kernels_.panel_columns);
    last.first = last.first.at(0, whole % kernels_.panel_columns);
    const std::int64_t split = channels.begin + whole;
    tiling_.for_each_run(tiles, [&](const TileRun& run) {
      multiply(group, run, {channels.begin, split}, b);
      if (split < channels.end) multiply(group, run, {split, channels.end}, last);
    });
  });
}

Panels DepthwiseWorker::weights(std::int64_t group, Range channels) const {
  if (problem_.packed) return packed_panels(flat_.b, group, channels.begin);
  const Rows to = {raw_weights_, kTileColumns};
  if (problem_.conv->channels > 1) {
    load_narrow_groups(kernels_, problem_, channels, to);
  } else {
    load_taps(kernels_, problem_, group, channels, {0, problem_.k}, {0, 1}, to);
  }
  return {{reinterpret_cast<std::byte*>(raw_weights_), DType::float32, kTileColumns, 1},
          std::int64_t{kernels_.panel_columns} * size_of(DType::float32)};
}

void DepthwiseWorker::multiply(std::int64_t group, const TileRun& run, Range channels,
                               const Panels& b) const {
  const Convolution& conv = *problem_.conv;
  const Window window = windows_.read(run.image, group, run.rows, run.columns, channels);
  const std::int64_t width = run.columns.size();
  TileProduct product;
  product.columns = static_cast<int>(channels.size());
  product.b = b;
  const auto multiply = [&](std::int64_t y, Range x) {
    product.rows = static_cast<int>(x.size());
    kernels_.multiply_depthwise(
        product, {conv, window, y * conv.height.stride, x.begin * conv.width.stride});
  };
  const auto tile = [&](Range pixels) {
    return select_pixels(epilogue_, flat_, parts_, group, pixels, channels);
  };

  std::int64_t y = 0;
  Finish finish;
  product.finish = &finish;
  for (std::int64_t pixel = run.pixel; y < run.rows.size(); ++y, pixel += problem_.m) {
    const Tile row = tile({pixel, pixel + width});
    if (!slides(conv) || !epilogue_.delegate(row, finish)) break;
    multiply(y, {0, width});
    epilogue_.complete(row, finish);
  }
  product.finish = nullptr;

  // Otherwise neighbouring pixels gather in a tall tile, and go through the epilogue together.
  const Rows sums{sums_, tall_pitch(channels.size())};
  const std::int64_t room = tall_rows(channels.size());
  const Cut pieces(width, room / kStrip * kStrip, kStrip);
  const bool rows_continue = flat_.m > problem_.m;
  Range gathered;
  const auto flush = [&] {
    if (gathered.size() > 0) epilogue_.apply(tile(gathered), {sums});
  };
  for (; y < run.rows.size(); ++y) {
    for (std::int64_t piece = 0; piece < pieces.parts(); ++piece) {
      const Range x = pieces.range(piece);
      const std::int64_t pixel = run.pixel + y * problem_.m + x.begin;
      if (pixel != gathered.end || gathered.size() + x.size() > room ||
          (piece == 0 && !rows_continue)) {
        flush();
        gathered = {pixel, pixel};
      }
      product.sums = {sums.data + gathered.size() * sums.stride, sums.stride};
      multiply(y, x);
      gathered.end += x.size();
    }
  }
  flush();
}

}  // namespace sateen::detail::cpu
