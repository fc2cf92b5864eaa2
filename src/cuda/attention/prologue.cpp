#include "cuda/attention/prologue.h"

#include <algorithm>

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

/// In a round each thread takes one place, and waits for L2. More would outlast a launch.
constexpr int kMostRounds = 3;
/// Half of a kernel's arguments.
constexpr std::size_t kMostPrologueBytes = 2048;

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
};

/// The addresses from an element to the end of another.
struct Range {
  std::int64_t start;
  std::int64_t end;

  [[nodiscard]] bool meets(const Range& other) const {
    return start < other.end && other.start < end;
  }
};

/// For each point of the `outer` axes, with the last fastest, the range of the `inner` ones.
std::vector<Range> ranges_of(const std::byte* data, DType dtype, const std::vector<Axis>& outer,
                             const std::vector<Axis>& inner) {
  const int size = size_of(dtype);
  const auto address = reinterpret_cast<std::intptr_t>(data);
  std::vector<Range> ranges = {{address, address + size}};
  for (const auto& [extent, stride] : inner)
    (stride < 0 ? ranges[0].start : ranges[0].end) += (extent - 1) * stride * size;
  for (const auto& [extent, stride] : outer) {
    for (const Range& range : std::exchange(ranges, {})) {
      for (std::int64_t i = 0; i < extent; ++i)
        ranges.push_back({range.start + i * stride * size, range.end + i * stride * size});
    }
  }
  return ranges;
}

/// For each array, what each batch entry reads of it.
std::vector<std::vector<Range>> reads_of(const Attention& p) {
  std::vector<std::vector<Range>> reads;
  const auto add = [&](const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
    std::vector<Axis> batch;
    for (int axis = 0; axis < p.batch.size(); ++axis)
      batch.push_back({p.batch[axis], matrix.batch_strides[axis]});
    reads.push_back(ranges_of(matrix.data, matrix.dtype, batch,
                              {{rows, matrix.row_stride}, {columns, matrix.column_stride}}));
  };
  add(p.q, p.m, p.depth);
  add(p.k, p.keys, p.depth);
  add(p.v, p.keys, p.parts * p.n);
  if (p.mask) add(*p.mask, p.m, p.keys);
  if (p.lengths) add(*p.lengths, 1, 1);
  for (const Matrix& operand : p.operands) add(operand, p.m, p.n);
  return reads;
}

/// What each share may write. Empty if the shares would cut across the map's loops.
std::vector<Range> writes_of(const Map& map, std::int64_t shares) {
  std::vector<Axis> outer;
  std::vector<Axis> inner = {{map.output.reach + 1, 1}};
  for (int axis = 0; axis < map.extents.size(); ++axis) {
    const std::int64_t cuts = std::min(shares, map.extents[axis]);
    if (shares % cuts != 0 || map.extents[axis] % cuts != 0) return {};
    shares /= cuts;
    inner.push_back({map.extents[axis] / cuts, map.output.strides[axis]});
    outer.push_back({cuts, inner.back().extent * inner.back().stride});
  }
  return ranges_of(map.output.data, map.output.dtype, outer, inner);
}

bool reads_only_own_share(const std::vector<Range>& reads, const std::vector<Range>& writes,
                          const Range& all_writes) {
  for (std::size_t entry = 0; entry < reads.size(); ++entry) {
    if (!reads[entry].meets(all_writes)) continue;
    const std::size_t own = entry / (reads.size() / writes.size());
    for (std::size_t share = 0; share < writes.size(); ++share) {
      if (share != own && reads[entry].meets(writes[share])) return false;
    }
  }
  return true;
}

}  // namespace

std::int64_t prologue_shares(const Map& map, std::int64_t places, const Attention& p) {
  const std::vector<std::vector<Range>> reads = reads_of(p);
  const Range all_writes = writes_of(map, 1).front();
  const std::int64_t entries = p.batch.product();
  for (std::int64_t shares = entries; shares > 1; --shares) {
    if (entries % shares != 0 || places % shares != 0) continue;
    const std::vector<Range> writes = writes_of(map, shares);
    const auto is_apart = [&](const std::vector<Range>& of_array) {
      return reads_only_own_share(of_array, writes, all_writes);
    };
    if (!writes.empty() && std::ranges::all_of(reads, is_apart)) return shares;
  }
  return 1;
}

std::optional<MapList> prologue_for(const Gpu& gpu, const AttentionSchedule& s, const Attention& p,
                                    std::span<const Map> maps) {
  // With several blocks on a multiprocessor, a launch of their own has measured faster.
  if (heads_together(p) > 1 || s.units(p) > gpu.multiprocessors) return std::nullopt;
  MapList list;
  std::int64_t threads = 0;
  for (const Map& map : maps) {
    const MapCode code = map_code(gpu, map);
    const std::int64_t shares = prologue_shares(map, code.places, p);
    threads += round_up(code.places / shares, 32);
    list.add(code, {static_cast<unsigned>(code.places / shares),
                    static_cast<unsigned>(p.batch.product() / shares)});
  }
  if (threads > 1L * kMostRounds * s.launch.threads || list.arguments().size() > kMostPrologueBytes)
    return std::nullopt;
  return list;
}

}  // namespace sateen::detail::cuda
