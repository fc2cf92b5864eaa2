#include "cpu/conv/winograd_worker.h"

#include <algorithm>

#include "cpu/conv/filters.h"
#include "cpu/conv/flat.h"

namespace sateen::detail::cpu {
namespace {

/// Channels that are transformed together; no panel is wider.
constexpr std::int64_t kPiece = 4 * kMaxLanes;

/// `count` matrices. A line between them keeps a tile's points out of each other's sets in L1.
Rows take_matrices(Arena& arena, std::int64_t count, std::int64_t floats) {
  const std::int64_t stride = round_up(floats, 2 * kMaxLanes) + kMaxLanes;
  return {arena.take<float>(count * stride), stride};
}

}  // namespace

WinogradWorker::WinogradWorker(const Kernels& kernels, const Product& problem, const Product& flat,
                               const WinogradForm& form, const Partition& parts, Epilogue& epilogue,
                               Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      flat_(flat),
      form_(form),
      parts_(parts),
      epilogue_(epilogue),
      tiling_(form.tiling(problem)),
      channels_(form.channels(problem)),
      width_(panel_width(kernels, problem)),
      span_(form.run() * form.width + 2),
      windows_(kernels, problem, (form.height + 2) * span_, kPiece, arena),
      input_row_(form.input_row(problem)),
      inputs_(
          take_matrices(arena, channels_.parts() * form.points(), parts.rows.size(0) * input_row_)),
      sums_(take_matrices(arena, form.points(), parts.rows.size(0) * width_)),
      halfway_(arena.take<float>(form.run() * form.points() * kPiece)),
      results_(arena.take<float>(span_ * width_)),
      raw_weights_(
          arena.take<float>(problem.packed ? 0 : form.weights() * channels_.size(0) * width_)),
      outgrows_cache_(pixels_of(problem) > l2_bytes() / (problem.conv->channels + problem.n)) {}

void WinogradWorker::run(std::int64_t task) {
  for_each_cell(parts_, task, [&](std::int64_t group, Range tiles, Range filters) {
    const bool transformed = group == cell_.group && tiles.begin == cell_.tiles.begin;
    cell_ = {group, tiles, filters};
    for (std::int64_t block = 0; block < channels_.parts(); ++block) {
      const Range all = channels_.range(block);
      if (!transformed) {
        tiling_.for_each_run(tiles, [&](const TileRun& run) {
          for (std::int64_t first = all.begin; first < all.end; first += kPiece) {
            transform_inputs(run, block, {first, std::min(first + kPiece, all.end)});
          }
        });
      }
      if (form_.half) {
        multiply_rows(block);
      } else {
        multiply_points(block);
      }
    }
    tiling_.for_each_run(tiles, [&](const TileRun& run) { finish(run); });
  });
}

void WinogradWorker::transform_inputs(const TileRun& run, std::int64_t block,
                                      Range channels) const {
  // Only what the results within the map read counts, and the rest of the tiles is zero.
  const Window window = windows_.read(run.image, cell_.group, run.rows, run.columns, channels);
  const std::int64_t row = span_ * kPiece;
  const auto down = [&](Range columns, LineTransform::Lines<const float> from, Range present) {
    if (columns.size() == 0) return;
    kernels_.transform(WinogradStage::input, form_.height,
                       {columns.size(),
                        channels.size(),
                        from,
                        {halfway_ + columns.begin * kPiece, row, kPiece},
                        present});
  };
  down({0, window.columns.begin}, {halfway_, 0, 0}, {});
  down(window.columns, {window.data, window.row_stride, window.pixel_stride}, window.rows);
  down({window.columns.end, run.tiles * form_.width + 2}, {halfway_, 0, 0}, {});

  float* const to = inputs_.data + block * form_.points() * inputs_.stride +
                    run.index * input_row_ + channels.begin - channels_.begin(block);
  for (std::int64_t i = 0; i < form_.height + 2; ++i) {
    kernels_.transform(WinogradStage::input, form_.width,
                       {run.tiles,
                        channels.size(),
                        {halfway_ + i * row, kPiece, form_.width * kPiece},
                        {to + i * (form_.width + 2) * inputs_.stride, inputs_.stride, input_row_}});
  }
}

Strided WinogradWorker::weights(Range channels) const {
  if (problem_.packed) {
    return packed_panels(flat_.b, cell_.group, cell_.filters.begin)
        .first.at(form_.weights() * channels.begin, 0);
  }
  form_.transform_filters(kernels_, problem_, cell_.group, cell_.filters, channels, raw_weights_);
  return {reinterpret_cast<std::byte*>(raw_weights_), DType::float32, width_, 1};
}

void WinogradWorker::look_ahead() {
  const Range pixels = tiling_.pixels(cell_.tiles);
  coming_results_ = {pixels.begin, ceil_div(pixels.size(), form_.points()), pixels.end};
  const Range next = {cell_.tiles.end,
                      std::min(cell_.tiles.end + cell_.tiles.size(), tiling_.count())};
  next_inputs_ = {};
  if (cell_.filters.end == problem_.n && next.size() > 0) {
    next_inputs_ = {windows_.region(tiling_.pixels(next)), form_.points(), 1};
  }
}

void WinogradWorker::prefetch_results() {
  auto& [first, count, end] = coming_results_;
  const Range pixels = {first, std::min({first + count, end, round_up(first + 1, flat_.m)})};
  if (pixels.size() <= 0) return;
  epilogue_.prefetch(select_pixels(epilogue_, flat_, parts_, cell_.group, pixels, cell_.filters),
                     prefetches_);
  first = pixels.end;
}

void WinogradWorker::multiply_points(std::int64_t block) {
  const std::int64_t depth = channels_.size(block);
  const std::int64_t b_bytes = depth * width_ * size_of(DType::float32);
  const Cut strips(cell_.tiles.size(), kTileRows, 1);
  const std::int64_t share = round_up(ceil_div(b_bytes, strips.parts()), kCacheLine);
  std::byte* b = weights(channels_.range(block)).data;
  float* a = inputs_.data + block * form_.points() * inputs_.stride;
  float* sums = sums_.data;
  const bool fetches = outgrows_cache_ && block == channels_.parts() - 1;
  if (fetches) look_ahead();
  for (std::int64_t point = 0; point < form_.points(); ++point) {
    for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
      const Range tiles = strips.range(strip);
      // Weights are stored in the order of their use, so each strip fetches a share of the next.
      prefetches_.clear();
      if (problem_.packed) prefetches_.add(b + b_bytes + strip * share, share);
      if (fetches && strip == 0) prefetch_results();
      if (fetches && strip == strips.parts() - 1) next_inputs_.deal(prefetches_);
      kernels_.multiply_outer({.rows = static_cast<int>(tiles.size()),
                               .columns = static_cast<int>(cell_.filters.size()),
                               .depth = depth,
                               .a = {a + tiles.begin * input_row_, input_row_},
                               .b = {{b, DType::float32, width_, 1}},
                               .sums = {sums + tiles.begin * width_, width_},
                               .accumulate = block > 0,
                               .prefetch = prefetches_.spread(depth, kernels_.prefetch_bytes)});
    }
    a += inputs_.stride;
    b += b_bytes;
    sums += sums_.stride;
  }
}

void WinogradWorker::multiply_rows(std::int64_t block) const {
  const std::int64_t depth = channels_.size(block);
  const float* b = weights(channels_.range(block)).floats();
  for (std::int64_t point = 0; point < form_.points(); point += form_.width + 2) {
    kernels_.multiply_row({.tiles = static_cast<int>(cell_.tiles.size()),
                           .columns = static_cast<int>(cell_.filters.size()),
                           .depth = depth,
                           .a = inputs_.data + (block * form_.points() + point) * inputs_.stride,
                           .a_step = inputs_.stride,
                           .b = b,
                           .b_stride = width_,
                           .sums = sums_.data + point * sums_.stride,
                           .sums_step = sums_.stride,
                           .accumulate = block > 0});
    b += 3 * depth * width_;
  }
}

void WinogradWorker::finish(const TileRun& run) const {
  const std::int64_t filters = cell_.filters.size();
  const std::int64_t across = form_.width + 2;
  const std::int64_t tile = across * width_;
  const std::int64_t row = run.tiles * tile;
  for (std::int64_t i = 0; i < run.tiles; ++i) {
    kernels_.transform(
        WinogradStage::output, form_.height,
        {across,
         filters,
         {sums_.data + (run.index + i) * width_, across * sums_.stride, sums_.stride},
         {halfway_ + i * tile, row, width_}});
  }
  const Cut strips(run.columns.size(), kTileRows, 1);
  for (std::int64_t y = 0; y < run.rows.size(); ++y) {
    kernels_.transform(WinogradStage::output, form_.width,
                       {run.tiles,
                        filters,
                        {halfway_ + y * row, width_, tile},
                        {results_, width_, form_.width * width_}});
    const std::int64_t pixel = run.pixel + y * problem_.m;
    for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
      const Range x = strips.range(strip);
      epilogue_.apply(select_pixels(epilogue_, flat_, parts_, cell_.group,
                                    {pixel + x.begin, pixel + x.end}, cell_.filters),
                      {Rows{results_ + x.begin * width_, width_}});
    }
  }
}

}  // namespace sateen::detail::cpu
