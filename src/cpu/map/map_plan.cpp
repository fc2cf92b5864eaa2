#include "cpu/map/map_plan.h"

#include "core/support.h"
#include "cpu/map/map_worker.h"
#include "cpu/runtime/threads.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// Several microseconds of work, against the one that it takes to hand it to another thread.
constexpr std::int64_t kPointsForAThread = 1 << 13;
constexpr std::int64_t kMapTasksForAThread = 8;

class CpuMapPlan final : public MapPlan {
 public:
  explicit CpuMapPlan(Map map) : map_(std::move(map)), tiling_(kernels_, map_) {
    Arena counter;
    const MapWorker unused(kernels_, map_, tiling_, counter);
    thread_bytes_ = counter.used();
  }

  void run(void* /*stream*/) const override {
    const std::int64_t tiles = tiling_.output_tiles;
    const std::int64_t pieces = tiles * tiling_.segments;
    const auto threads = static_cast<int>(std::min<std::int64_t>(
        {num_threads(), pieces, ceil_div(map_.extents.product(), kPointsForAThread)}));
    const std::int64_t run = ceil_div(pieces, threads * kMapTasksForAThread);
    const bool segmented = tiling_.segments > 1;
    std::byte* const memory = workspace(threads * thread_bytes_ +
                                        (segmented ? pieces * tiling_.totals * sizeof(double) : 0));
    auto* const totals = reinterpret_cast<double*>(memory + threads * thread_bytes_);
    in_parallel(threads, ceil_div(pieces, run), [&](Tasks& tasks) {
      Arena own(memory + tasks.thread() * thread_bytes_);
      MapWorker worker(kernels_, map_, tiling_, own);
      while (const auto task = tasks.take()) {
        for (std::int64_t i = *task * run; i < std::min(pieces, (*task + 1) * run); ++i) {
          segmented ? worker.reduce_segment(i % tiles, i / tiles, totals + i * tiling_.totals)
                    : worker.run(i);
        }
      }
    });
    if (!segmented) return;
    Arena own(memory);
    MapWorker worker(kernels_, map_, tiling_, own);
    for (std::int64_t tile = 0; tile < tiles; ++tile)
      worker.merge_segments(tile, totals + tile * tiling_.totals, tiles * tiling_.totals);
  }

  [[nodiscard]] std::string config() const override {
    return concat("cpu-map:", tiling_.rows, "x", tiling_.columns);
  }

 private:
  const Kernels& kernels_ = kernels();
  Map map_;
  MapTiling tiling_;
  std::size_t thread_bytes_;
};

}  // namespace

std::unique_ptr<MapPlan> plan_map(Map map) { return std::make_unique<CpuMapPlan>(std::move(map)); }

}  // namespace sateen::detail::cpu
