#include "cpu/rowwise/pool_worker.h"

#include <algorithm>

#include "cpu/product/cost.h"

namespace sateen::detail::cpu {
namespace {

// What a tile's windows cover of a line, up to a size of 7 at a stride of 5; 16 KB of L1.
constexpr std::int64_t kCopiedPixels = 32;

Range covered(const PoolAxis& axis, std::int64_t result) {
  const std::int64_t first = result * axis.stride - axis.before;
  return {std::max<std::int64_t>(first, 0), std::min(first + axis.size, axis.input)};
}

}  // namespace

double PoolWorker::cycles(const Kernels& kernels, const Pooling& problem) {
  const double window = real(std::min(problem.height.size, problem.height.input)) *
                        real(std::min(problem.width.size, problem.width.input));
  // A maximum that keeps NaN takes 4 instructions.
  return 2 * window *
         real(problem.batch.product() * problem.m * ceil_div(problem.n, kernels.lanes));
}

PoolWorker::PoolWorker(const Kernels& kernels, const Pooling& problem, const Batch& /*batch*/,
                       Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      epilogue_(epilogue),
      tile_{arena.take<float>(kTileSize), kTileColumns},
      copy_{arena.take<float>(kCopiedPixels * kTileColumns), kTileColumns} {
  // The epilogue computes whole vectors, and stale subnormals past a row's end would be slow.
  if (tile_.data != nullptr) std::fill_n(tile_.data, kTileSize, 0.0F);
}

void PoolWorker::run(std::int64_t entry, Range pixels) {
  const Matrix& x = problem_.x;
  const std::int64_t height = problem_.batch[Pooling::kHeight];
  const Range rows = covered(problem_.height, entry % height);
  const std::int64_t offset = entry / height * x.batch_strides[Pooling::kImages] +
                              rows.begin * x.batch_strides[Pooling::kHeight];
  const Lines lines{{x.data + offset * size_of(x.dtype), x.dtype, x.row_stride, x.column_stride},
                    x.batch_strides[Pooling::kHeight],
                    rows.size()};
  epilogue_.select(entry);
  for (std::int64_t pixel = pixels.begin; pixel < pixels.end; pixel += kTileRows) {
    const Range strip{pixel, std::min(pixel + kTileRows, pixels.end)};
    for (std::int64_t channel = 0; channel < problem_.n; channel += kTileColumns) {
      const Range channels{channel, std::min(channel + kTileColumns, problem_.n)};
      const Tile tile{pixel, channel, static_cast<int>(strip.size()),
                      static_cast<int>(channels.size())};
      const Rows out = epilogue_.plain_output(tile);
      const Rows to = out.data != nullptr ? out : tile_;
      if (lines.first.has_float_rows()) {
        pool_in_place(lines, strip, channels, to);
      } else {
        pool_copies(lines, strip, channels, to);
      }
      if (out.data == nullptr) epilogue_.apply(tile, {tile_});
    }
  }
}

void PoolWorker::pool_in_place(const Lines& x, Range pixels, Range channels, Rows to) const {
  const float* line = x.first.floats() + channels.begin;
  for (std::int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel, to.data += to.stride) {
    const Range columns = covered(problem_.width, pixel);
    kernels_.greatest({line + columns.begin * x.first.row_stride, x.stride, x.first.row_stride,
                       Range{0, x.count}, Range{0, columns.size()}},
                      channels.size(), false, to.data);
  }
}

void PoolWorker::pool_copies(const Lines& x, Range pixels, Range channels, Rows to) const {
  const Range span{covered(problem_.width, pixels.begin).begin,
                   covered(problem_.width, pixels.end - 1).end};
  Strided line = x.first;
  for (std::int64_t y = 0; y < x.count; ++y, line.data += x.stride * size_of(line.dtype)) {
    for (std::int64_t first = span.begin; first < span.end; first += kCopiedPixels) {
      const std::int64_t end = std::min(first + kCopiedPixels, span.end);
      kernels_.load(line.at(first, channels.begin), end - first, channels.size(), copy_);
      for (std::int64_t i = 0; i < pixels.size(); ++i) {
        const Range window = covered(problem_.width, pixels.begin + i);
        const Range part{std::max(window.begin, first), std::min(window.end, end)};
        if (part.size() <= 0) continue;
        kernels_.greatest({copy_.data + (part.begin - first) * copy_.stride, 0, copy_.stride,
                           Range{0, 1}, Range{0, part.size()}},
                          channels.size(), y > 0 || part.begin > window.begin,
                          to.data + i * to.stride);
      }
    }
  }
}

}  // namespace sateen::detail::cpu
