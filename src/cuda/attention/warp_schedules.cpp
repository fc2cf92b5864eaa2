// The tiles of kernels/attention/warp_attention_kernel.cuh: the families "mma" and "fma".
#include "core/support.h"
#include "cuda/attention/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

/// Returns whether it fits.
bool fit(const Gpu& gpu, const Attention& p, bool tensor_cores, AttentionSchedule& s) {
  const int size = tensor_cores ? 2 : 4;
  const int warps = s.rows / 16;
  s.family = tensor_cores ? "mma" : "fma";
  s.kernel = "warp_attention";
  s.warp_columns = static_cast<int>(round_up(p.n, 16));

  // Wide heads leave fewer registers for scores, and less shared memory for keys.
  const auto depth = static_cast<int>(round_up(p.depth, 16));
  const auto tile_bytes = [&] {
    return (s.rows + s.keys) * (size * depth + 16) + s.keys * (size * s.warp_columns + 16);
  };
  s.keys = tensor_cores && s.warp_columns <= 128 ? 64 : 32;
  while (s.keys > 16 && tile_bytes() > gpu.shared_bytes / 2) s.keys /= 2;
  const int per_port = warps * kernels::slab_bytes(s.warp_columns);
  s.ports = choose_ports(p, {.staged = tensor_cores ? 1 : 0});
  s.launch.threads = 32 * warps;
  s.launch.shared_bytes = tile_bytes() + count_staged(s.ports) * per_port;
  // Three blocks of four warps leave 168 registers to each thread.
  s.blocks_per_multiprocessor = warps == 4 && s.warp_columns <= 96 && !p.mask ? 3 : 1;

  const auto copies = [&](const Matrix& matrix, std::int64_t columns) {
    return gpu.architecture >= 80 && size_of(matrix.dtype) == size &&
           has_whole_pieces(matrix, columns);
  };
  s.settings = {{"kTensorCores", tensor_cores},
                {"kAsyncQ", copies(p.q, p.depth)},
                {"kAsyncK", copies(p.k, p.depth)},
                {"kAsyncV", copies(p.v, p.n)},
                {"kStagingDepth", 1}};
  return s.launch.shared_bytes <= gpu.shared_bytes;
}

void add_tile(const Gpu& gpu, const Attention& p, bool tensor_cores, int rows, int split_bits,
              std::vector<AttentionSchedule>& schedules) {
  AttentionSchedule s;
  s.rows = rows;
  s.split_bits = split_bits;
  // Beside wgmma it has never been the fastest.
  s.reserve = !schedules.empty() && schedules.front().by_tma();
  if (!fit(gpu, split_bits > 0 ? without_epilogue(p) : p, tensor_cores, s)) return;
  s.launch.grid[0] = static_cast<unsigned>(s.units(p));
  s.microseconds = estimate_microseconds(gpu, p, s);
  add_schedule(std::move(s), p, schedules);
}

}  // namespace

void add_warp_schedules(const Gpu& gpu, const Attention& p,
                        std::vector<AttentionSchedule>& schedules) {
  const bool tensor_cores = gpu.architecture >= 80 && size_of(p.q.dtype) == 2;
  for (const int rows : {64, 16}) {
    for (const int bits : key_splits(gpu, p, rows)) {
      add_tile(gpu, p, tensor_cores, rows, bits, schedules);
    }
  }
  // The only one that does not round the softmax to 16 bits.
  if (tensor_cores) add_tile(gpu, p, false, 64, 0, schedules);
}

}  // namespace sateen::detail::cuda
