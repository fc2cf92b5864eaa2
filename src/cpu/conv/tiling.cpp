#include "cpu/conv/tiling.h"

#include "sateen/runtime.h"

namespace sateen::detail::cpu {

Partition Tiling::partition(const Product& flat, double cycles, std::int64_t most_tiles,
                            std::int64_t columns) const {
  return share_out(flat, cycles, num_threads(), [&](const Demand& demand) {
    const Batch batch = Batch::sharing_b(flat);
    const Cut filters(flat.n, columns, columns);
    const std::int64_t tasks_per_block = batch.groups() * filters.parts();
    // Each block of tiles reads all the weights again, so there are more only to even out the load.
    const auto uneven = [&](std::int64_t blocks) {
      const std::int64_t tasks = blocks * tasks_per_block;
      return 8 * round_up(tasks, demand.threads) > 9 * tasks;
    };
    std::int64_t blocks = ceil_div(count_, most_tiles);
    while (blocks < count_ && uneven(blocks)) ++blocks;
    const Cut tiles(count_, ceil_div(count_, blocks), 1);
    const Cut groups(batch.groups(), batch.groups() / demand.tasks(), 1);
    return Partition{demand.threads,
                     batch,
                     tiles,
                     filters,
                     Cut(flat.k, flat.k, 1),
                     {groups, filters.one_by_one(), tiles.one_by_one()},
                     true};
  });
}

}  // namespace sateen::detail::cpu
