#include "cpu/rowwise/norm_worker.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/support.h"
#include "cpu/product/cost.h"

namespace sateen::detail::cpu {
namespace {

// Longer rows go in pieces, which bounds the workspace and the terms of a float32 sum. Six rows of
// a piece take 192 KB, within any L2.
constexpr std::int64_t kPieceColumns = 8192;
// Rows overlap each other's sums across lanes, but all three passes should find them in L1.
constexpr std::int64_t kStripFloats = 4096;

/// Each pass alone only reads or only writes, and leaves the memory idle in between. That matters
/// for an x that is too large to have stayed in the caches, if L1 has room for a second strip.
bool is_worth_prefetching(const Normalization& problem) {
  const std::int64_t floats = problem.batch.product() * problem.m * problem.n;
  return floats * size_of(DType::float32) > 4 * l2_bytes() && problem.n <= kStripFloats / 2;
}

}  // namespace

double NormWorker::cycles(const Kernels& kernels, const Normalization& problem) {
  // A vector is read from beyond L2 and written there, and a row waits for its sums.
  return real(problem.batch.product() * problem.m) * (8 * real(problem.n) / kernels.lanes + 30);
}

std::optional<NormWorker::Affine> NormWorker::as_affine(const Normalization& problem) {
  const auto has_float_rows = [](const Matrix& matrix) {
    return matrix.dtype == DType::float32 && matrix.column_stride == 1;
  };
  const Program& program = problem.program;
  if (program.results.size() != 1 || !has_float_rows(problem.outputs[0])) return {};
  Instruction last = program.code[program.results[0].instruction];
  const auto take = [&](Op op) -> std::optional<int> {
    if (last.op != op) return {};
    const Instruction& second = program.code[last.args[1]];
    if (second.op != Op::operand || !has_float_rows(problem.operands[second.args[0]])) return {};
    last = program.code[last.args[0]];
    return second.args[0];
  };
  Affine affine;
  affine.bias = take(Op::add);
  affine.weight = take(Op::multiply);
  return last.op == Op::product ? std::optional(affine) : std::nullopt;
}

NormWorker::NormWorker(const Kernels& kernels, const Normalization& problem, const Batch& batch,
                       Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      batch_(batch),
      epilogue_(epilogue),
      affine_(as_affine(problem)),
      prefetches_(affine_ && is_worth_prefetching(problem)),
      // One more vector keeps long rows out of each other's sets of L1.
      copy_{nullptr, round_up(std::min(problem.n, kPieceColumns), kMaxLanes) + kMaxLanes},
      tile_(arena.take<float>(kTileSize)) {
  copy_.data = arena.take<float>(kTileRows * copy_.stride);
  // The epilogue computes whole vectors, and stale subnormals past a row's end would be slow.
  if (tile_ != nullptr && !affine_) std::fill_n(tile_, kTileSize, 0.0F);
}

template <class Visit>
void NormWorker::for_each_piece(const Strided& x, Visit visit) {
  for (std::int64_t column = 0; column < problem_.n; column += kPieceColumns) {
    const Strided piece = x.at(0, column);
    strip_.columns = std::min(kPieceColumns, problem_.n - column);
    strip_.x = piece.has_float_rows() ? Rows{piece.floats(), piece.row_stride} : copy_;
    if (!piece.has_float_rows() && std::exchange(copied_, column) != column) {
      kernels_.load(piece, strip_.rows, strip_.columns, copy_);
    }
    visit(column);
  }
}

void NormWorker::run(std::int64_t entry, Range rows) {
  const Strided x = batch_.at(problem_.x, entry);
  // Interpreting and transposing both want whole tiles.
  std::int64_t height = kTileRows;
  Strided weight;
  Strided bias;
  Strided out;
  if (affine_) {
    if (x.column_stride == 1) {
      const std::int64_t floats = prefetches_ ? kStripFloats / 2 : kStripFloats;
      height = std::clamp<std::int64_t>(floats / problem_.n, 1, height);
    }
    if (affine_->weight) weight = batch_.at(problem_.operands[*affine_->weight], entry);
    if (affine_->bias) bias = batch_.at(problem_.operands[*affine_->bias], entry);
    out = batch_.at(problem_.outputs[0], entry);
  } else {
    epilogue_.select(entry);
  }
  strip_.lead = prefetches_ && x.has_float_rows() ? height * x.row_stride : 0;

  for (std::int64_t row = rows.begin; row < rows.end; row += height) {
    strip_.rows = static_cast<int>(std::min(height, rows.end - row));
    copied_ = -1;
    if (prefetches_) strip_.fetched_out = {out.at(row, 0).floats(), out.row_stride};
    measure(x.at(row, 0));
    for_each_piece(x.at(row, 0), [&](std::int64_t column) {
      if (!affine_) return interpret(row, column);
      const auto piece_of = [&](const Strided& matrix) {
        return Rows{matrix.at(row, column).floats(), matrix.row_stride};
      };
      strip_.weight = piece_of(weight);
      strip_.bias = piece_of(bias);
      strip_.out = piece_of(out);
      kernels_.normalize(strip_);
    });
  }
}

void NormWorker::measure(const Strided& x) {
  const double share = 1 / real(problem_.n);
  // What the mean has beyond the float32 that is its centre.
  std::array<double, kTileRows> rests = {};
  strip_.centres = {};
  if (problem_.centred) {
    for_each_piece(x, [&](std::int64_t column) {
      // Counting from one of the values keeps the sum small, and a constant row exact.
      for (int row = 0; row < strip_.rows && column == 0; ++row) {
        strip_.centres[row] = strip_.x.data[row * strip_.x.stride];
      }
      kernels_.add_deviations(strip_, rests.data());
    });
    for (int row = 0; row < strip_.rows; ++row) {
      const double mean = strip_.centres[row] + rests[row] * share;
      strip_.centres[row] = static_cast<float>(mean);
      rests[row] = mean - strip_.centres[row];
    }
  }
  std::array<double, kTileRows> squares = {};
  for_each_piece(x, [&](std::int64_t) { kernels_.add_squared_deviations(strip_, squares.data()); });
  for (int row = 0; row < strip_.rows; ++row) {
    const auto variance = static_cast<float>(squares[row] * share - rests[row] * rests[row]);
    strip_.factors[row] = 1 / std::sqrt(std::max(variance, 0.0F) + problem_.epsilon);
    strip_.shifts[row] = -static_cast<float>(rests[row]) * strip_.factors[row];
  }
}

void NormWorker::interpret(std::int64_t row, std::int64_t column) {
  NormStrip tile = strip_;
  tile.out = {tile_, kTileColumns};
  for (std::int64_t done = 0; done < strip_.columns; done += kTileColumns) {
    tile.columns = std::min<std::int64_t>(kTileColumns, strip_.columns - done);
    tile.x.data = strip_.x.data + done;
    kernels_.normalize(tile);
    epilogue_.apply({row, column + done, tile.rows, static_cast<int>(tile.columns)}, {tile.out});
  }
}

}  // namespace sateen::detail::cpu
