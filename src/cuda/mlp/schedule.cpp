#include "cuda/mlp/schedule.h"

#include <algorithm>

#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/mlp/mlp_job.h"
#include "cuda/kernels/sparse/sparse_layout.h"
#include "cuda/mlp/cost.h"
#include "cuda/runtime/layout.h"
#include "cuda/runtime/tensor_map.h"

namespace sateen::detail::cuda {
namespace {

using kernels::MlpJob;

/// At 96 tokens, 384 outputs and a round's hidden features are 192 sums for each of 256 threads.
constexpr int kWidestMlp = 384;
/// Offsets into the weights have 32 bits.
constexpr int kMostHiddenFeatures = 1 << 16;

/// {tokens, splits}. Few tokens do not fill the card unless clusters divide the hidden features.
constexpr std::array<std::array<int, 2>, 9> kMlpTiles = {
    {{96, 1}, {64, 1}, {32, 1}, {32, 2}, {32, 4}, {32, 8}, {16, 2}, {16, 4}, {16, 8}}};

bool is_token_major(const Matrix& matrix, std::int64_t features, DType dtype) {
  return matrix.dtype == dtype && !matrix.sparse && !matrix.rounding &&
         fits_tma(matrix, features, {});
}

bool is_per_feature(const Matrix& operand) { return operand.row_stride == 0; }

/// What the kernel asks of either layer.
bool is_plain_two_of_four(const Product& p, DType dtype) {
  const auto& weight = p.b.sparse;
  return weight && weight->constant && !weight->pattern.gathers() && p.batch.empty() &&
         p.parts == 1 && p.k > 0 && p.k % MlpTile::kBlock == 0 && p.n % MlpTile::kBlock == 0 &&
         p.indices.empty() && p.outputs.size() == 1 &&
         p.program.results[0].reduction == Reduction::none && is_token_major(p.a, p.k, dtype) &&
         is_token_major(p.outputs[0], p.n, dtype);
}

bool fits_mlp_kernel(const Gpu& gpu, const Mlp& p) {
  const Product& first = p.first;
  const DType dtype = first.a.dtype;
  return gpu.has_wgmma() && (dtype == DType::bfloat16 || dtype == DType::float16) &&
         is_plain_two_of_four(first, dtype) && is_plain_two_of_four(p.second(), dtype) &&
         std::max(first.k, p.n) <= kWidestMlp && first.n <= kMostHiddenFeatures && p.m < 1 << 30 &&
         std::ranges::all_of(first.operands, is_per_feature) &&
         std::ssize(first.operands) <= MlpJob::kMostVectors &&
         std::ssize(first.scalars) <= MlpJob::kMostHiddenScalars;
}

/// See kernels/mlp/whole_result.cuh.
bool fits_whole_result(const Mlp& p, const MlpTile& tile) {
  const std::vector<const Matrix*> matrices = token_operands(p);
  // Of 232 registers with two warpgroups, and of 160 with three.
  const int most_sums = tile.warpgroups == 2 ? 192 : 96;
  return (tile.fragments(p) + 1) * tile.tokens / 2 <= most_sums &&
         std::ssize(p.operands) - std::ssize(matrices) <= MlpJob::kMostVectors &&
         (matrices.empty() ||
          (matrices.size() == 1 && is_token_major(*matrices[0], p.n, p.first.a.dtype)));
}

/// A warpgroup waits once for each stage. That matters least where two others can fill in, and
/// their instructions are long.
int stage_cells(const Mlp& p, const MlpTile& tile) {
  const bool hidden_by_others = tile.warpgroups == 3 && tile.tokens > 32;
  const bool divides_both = p.first.k % tile.round_features() == 0;
  return divides_both && !hidden_by_others ? tile.warpgroups : 1;
}

MlpSchedule fit_mlp_tile(const Gpu& gpu, const Mlp& p, const MlpTile& tile) {
  const bool split = tile.splits > 1;
  const int warps = 4 * tile.warpgroups;
  const auto blocks = [](std::int64_t features) {
    return static_cast<int>(features / MlpTile::kBlock);
  };

  MlpSchedule s;
  s.folder = s.family = "mlp";
  s.variant =
      concat(tile.tokens, "x", tile.round_features(), split ? concat("-split", tile.splits) : "");
  s.tile = tile;
  // How many clusters of eight run at once differs from chip to chip. In a model they have gained
  // a tenth on one and lost a quarter on another.
  s.reserve = tile.splits == 8;
  s.tiles = ceil_div(p.m, tile.tokens);
  s.warp_columns = tile.tokens;
  s.ports =
      choose_ports(swapped(p.second()), {.staged = split ? 2 : 0, .early = 3, .transposes = split});

  // See kernels/mlp/mlp_layout.cuh. The weights' stages take all that the rest leaves.
  const int depth = std::min(tile.fragments(p), 2);
  const int cells = stage_cells(p, tile);
  const int result_bytes =
      split ? warps * (count_staged(s.ports) * depth * kernels::slab_bytes(tile.tokens) + 8) : 24;
  const int fixed_bytes =
      (blocks(std::max(p.first.k, p.n)) + 2 * tile.warpgroups) * tile.tokens * 128 +
      8 * (1 + blocks(p.first.k));
  const int per_stage = tile.warpgroups * (cells * kernels::SparseLayout::cell_bytes(2) + 16);
  const int stages = std::min((gpu.shared_bytes - result_bytes - fixed_bytes - 127) / per_stage,
                              tile.rounds(p) * tile.round_cells(p) / cells);

  s.settings = {{"kWarpgroups", tile.warpgroups},
                {"kFragments", tile.fragments(p)},
                {"kInputBlocks", blocks(p.first.k)},
                {"kHiddenBlocks", blocks(p.first.n)},
                {"kOutputBlocks", blocks(p.n)},
                {"kSplits", tile.splits},
                {"kStageCells", cells},
                {"kStages", stages},
                {"kStagingDepth", depth}};
  s.launch.threads = 32 * (warps + 4);
  s.launch.shared_bytes =
      static_cast<int>(round_up(fixed_bytes + stages * per_stage, 128)) + result_bytes;
  s.launch.cluster = tile.splits;
  s.launch.grid[0] = static_cast<unsigned>(
      split ? s.tiles * tile.splits : std::min<std::int64_t>(s.tiles, gpu.multiprocessors));
  s.microseconds = estimate_microseconds(gpu, p, tile, cells);
  return s;
}

}  // namespace

std::vector<const Matrix*> token_operands(const Mlp& p) {
  std::vector<const Matrix*> matrices;
  for (const Matrix& operand : p.operands) {
    if (!is_per_feature(operand)) matrices.push_back(&operand);
  }
  return matrices;
}

std::vector<MlpSchedule> mlp_schedules(const Gpu& gpu, const Mlp& p) {
  std::vector<MlpSchedule> schedules;
  if (!fits_mlp_kernel(gpu, p)) return schedules;
  for (const auto [tokens, splits] : kMlpTiles) {
    for (const int warpgroups : {2, 3}) {
      const MlpTile tile{tokens, warpgroups, splits};
      if (p.first.n / splits % tile.round_features() == 0 &&
          (splits > 1 || fits_whole_result(p, tile)))
        schedules.push_back(fit_mlp_tile(gpu, p, tile));
    }
  }
  return schedules;
}

}  // namespace sateen::detail::cuda
