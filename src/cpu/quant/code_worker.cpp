#include "cpu/quant/code_worker.h"

#include <cstring>

namespace sateen::detail::cpu {
namespace {

/// 128 KB of floats for a tile, a quarter of the smallest L2.
constexpr std::int64_t kDecodedDepth = 256;
/// Four bands this far ahead cover the memory's latency at its full rate.
constexpr std::int64_t kStreamLead = 32 * kCacheLine;

}  // namespace

CodeWorker::CodeWorker(const Kernels& kernels, const CodeKernels& code_kernels,
                       const Product& problem, const Partition& parts, CodeLoop loop,
                       Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      code_kernels_(code_kernels),
      problem_(problem),
      parts_(parts),
      loop_(loop),
      epilogue_(epilogue),
      layout_(*problem.quantized, problem.b.data),
      tokens_(kernels, code_kernels, problem, layout_, loop, parts.rows.size(0), arena),
      width_(problem.parts > 1 && problem.n % kCodePanelRows != 0 ? kMostPanels * kCodePanelRows
                                                                  : kTileColumns),
      sums_{nullptr, problem.parts * width_},
      depths_(layout_.depth, kDecodedDepth, kCodeDepthUnit) {
  const bool decodes = loop == CodeLoop::decoded;
  sums_.data = arena.take<float>((decodes ? parts.rows.size(0) : kTileRows) * sums_.stride);
  decoded_ = arena.take<float>(decodes ? depths_.size(0) * sums_.stride : 0);
  spread_ = arena.take<std::uint32_t>(sums_.stride / kCodePanelRows * layout_.spread_words());
}

void CodeWorker::for_each_strip(Range rows, auto visit) const {
  const std::int64_t m = problem_.m;
  for (std::int64_t row = rows.begin; row < rows.end;) {
    const std::int64_t count = std::min(m - row % m, rows.end - row);
    const Cut strips(count, loop_ == CodeLoop::streamed ? kStreamedTokens : kTileRows, 1);
    for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
      const std::int64_t first = strips.begin(strip);
      visit(Strip{row / m, row % m + first, row - rows.begin + first,
                  static_cast<int>(strips.size(strip))});
    }
    row += count;
  }
}

void CodeWorker::run(std::int64_t task) {
  const Grid<Range> cells = parts_.ranges(task);
  const std::int64_t end = parts_.columns.begin(cells[kColumns].end);
  for (std::int64_t block = cells[kRows].begin; block < cells[kRows].end; ++block) {
    const Range rows = parts_.rows.range(block);
    tokens_.read(parts_.batch, rows);
    for (std::int64_t column = parts_.columns.begin(cells[kColumns].begin); column < end;
         column += kTileColumns) {
      const auto columns = static_cast<int>(std::min<std::int64_t>(kTileColumns, end - column));
      open(column, columns);
      loop_ == CodeLoop::decoded ? multiply_decoded(rows, column, columns)
                                 : multiply_codes(rows, column, columns);
    }
  }
}

void CodeWorker::open(std::int64_t column, int columns) {
  std::uint32_t* spread = spread_;
  for (int part = 0; part < problem_.parts; ++part) {
    Span& span = spans_[part];
    const std::int64_t first = part * problem_.n + column;
    span.skipped = static_cast<int>(first % kCodePanelRows);
    span.count = static_cast<int>(ceil_div(span.skipped + columns, kCodePanelRows));
    for (int i = 0; i < span.count; ++i, spread += layout_.spread_words()) {
      span.panels[i] =
          layout_.panel(code_kernels_, first - span.skipped + i * kCodePanelRows, spread);
    }
  }
}

void CodeWorker::multiply_codes(Range rows, std::int64_t column, int columns) {
  const QuantizedFormat format = problem_.quantized->format;
  const int narrow = format == QuantizedFormat::int4 ? 1 : 0;
  const CodeKernels::Multiply multiply =
      loop_ == CodeLoop::streamed ? code_kernels_.multiply_streamed[static_cast<int>(format)]
      : loop_ == CodeLoop::dot    ? code_kernels_.multiply_dot[narrow]
                                  : code_kernels_.multiply_widened[narrow];
  const bool lone = problem_.m == 1;
  const std::int64_t tile_bytes = kTileColumns / kBandRows * layout_.band_words * 4;
  for_each_strip(rows, [&](const Strip& strip) {
    // The first strip waits for the memory, and the last fetches the next tile.
    const bool last = strip.token + strip.rows == rows.size();
    const std::int64_t lead =
        strip.token > 0 && last && !problem_.quantized->two_of_four ? tile_bytes : kStreamLead;
    for (int part = 0; part < problem_.parts; ++part) {
      for (int i = 0; i < spans_[part].count; ++i) {
        const Rows sums{sums_.data + part * width_ + i * kCodePanelRows, sums_.stride};
        multiply({strip.rows, tokens_.from(strip.token), spans_[part].panels[i], sums, lead, lone});
      }
    }
    finish(strip, column, columns, sums_.data);
  });
}

void CodeWorker::multiply_decoded(Range rows, std::int64_t column, int columns) {
  const auto decode = code_kernels_.decode[static_cast<int>(problem_.quantized->format)];
  const std::int64_t panel_columns = kernels_.panel_columns;
  for (std::int64_t block = 0; block < depths_.parts(); ++block) {
    const std::int64_t k = depths_.begin(block);
    const std::int64_t depth = depths_.size(block);
    const auto floats = [&](int part) { return decoded_ + part * width_ * depth; };
    for (int part = 0; part < problem_.parts; ++part) {
      for (int i = 0; i < spans_[part].count; ++i)
        decode(spans_[part].panels[i], k, depth, floats(part) + i * kCodePanelRows * depth);
    }
    for_each_strip(rows, [&](const Strip& strip) {
      const Tokens tokens = tokens_.from(strip.token);
      float* const sums = sums_.data + strip.token * sums_.stride;
      for (int part = 0; part < problem_.parts; ++part) {
        const Strided first{reinterpret_cast<std::byte*>(floats(part)), DType::float32,
                            panel_columns, 1};
        kernels_.multiply_outer({.rows = strip.rows,
                                 .columns = spans_[part].skipped + columns,
                                 .depth = depth,
                                 .a = {static_cast<float*>(tokens.values) + k, tokens.stride},
                                 .b = {first, depth * panel_columns * size_of(DType::float32)},
                                 .sums = {sums + part * width_, sums_.stride},
                                 .accumulate = block > 0,
                                 .prefetch = {}});
      }
      if (block + 1 == depths_.parts()) finish(strip, column, columns, sums);
    });
  }
}

void CodeWorker::finish(const Strip& strip, std::int64_t column, int columns, float* sums) {
  Epilogue::Products products;
  for (int part = 0; part < problem_.parts; ++part) {
    products[part] = {sums + part * width_, sums_.stride};
    for (int row = 0; spans_[part].skipped > 0 && row < strip.rows; ++row) {
      float* const first = products[part].data + row * sums_.stride;
      std::memmove(first, first + spans_[part].skipped, columns * sizeof(float));
    }
  }
  epilogue_.select(strip.entry);
  epilogue_.apply({strip.row, column, strip.rows, columns}, products);
}

}  // namespace sateen::detail::cpu
