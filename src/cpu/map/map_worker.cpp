#include "cpu/map/map_worker.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/support.h"
#include "cpu/epilogue/combine.h"

namespace sateen::detail::cpu {
namespace {

using Code = Map::Code;
using i64 = std::int64_t;   // NOLINT(readability-identifier-naming)
using u64 = std::uint64_t;  // NOLINT(readability-identifier-naming)

/// 4 KB for each register, so that a short chain stays in L1.
constexpr int kMapTileFloats = 1024;
/// A segment of a reduction has so many tiles, beside which merging its totals costs little.
constexpr i64 kSegmentTiles = 16;
/// For all tiles of the output together.
constexpr i64 kMostSegments = 32;

i64 read_integer(const std::byte* address, DType dtype) {
  if (dtype == DType::int64) return *reinterpret_cast<const i64*>(address);
  if (dtype == DType::int32) return *reinterpret_cast<const std::int32_t*>(address);
  return static_cast<i64>(*address);
}

/// For elements of 1, 2, 4 or 8 bytes.
void copy_element(void* to, const void* from, int bytes) {
  switch (bytes) {
    case 1:
      std::memcpy(to, from, 1);
      break;
    case 2:
      std::memcpy(to, from, 2);
      break;
    case 4:
      std::memcpy(to, from, 4);
      break;
    default:
      std::memcpy(to, from, 8);
  }
}

i64 saturate(float x) {
  if (std::isnan(x)) return 0;
  return x >= 0x1p63F ? std::numeric_limits<i64>::max() : static_cast<i64>(std::max(x, -0x1p63F));
}

i64 combined(Combine combine, i64 a, i64 b) {
  if (combine == Combine::sum) return static_cast<i64>(static_cast<u64>(a) + b);
  if (combine == Combine::product) return static_cast<i64>(static_cast<u64>(a) * b);
  return combine == Combine::max ? std::max(a, b) : std::min(a, b);
}

double combined(Combine kind, double a, double b) {
  if (kind == Combine::sum) return a + b;
  return kind == Combine::max ? combine<Reduction::max>(a, b) : combine<Reduction::min>(a, b);
}

double neutral(Combine combine) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (combine == Combine::sum || combine == Combine::product) return combine == Combine::product;
  return combine == Combine::max ? -kInfinity : kInfinity;
}

}  // namespace

MapTiling::MapTiling(const Kernels& kernels, const Map& map) : tiles(map.extents) {
  const int last = map.extents.size() - 1;
  row_axis = map.inner == last ? last - 1 : last;
  const i64 length = map.extents[map.inner];
  // Rows let a strided array be turned in registers, and a reduction keep its totals in L1.
  const i64 longest = row_axis < 0 ? kMapTileFloats : kMapTileFloats / 4;
  columns = static_cast<int>(
      std::min(length, round_up(ceil_div(length, ceil_div(length, longest)), kernels.lanes)));
  pitch = static_cast<int>(round_up(columns, kernels.lanes));
  tiles[map.inner] = ceil_div(length, columns);
  by_column = map.varies_along(map.inner);
  by_row.resize(map.code.size());
  if (row_axis >= 0) {
    rows = static_cast<int>(std::min<i64>(map.extents[row_axis], kMapTileFloats / pitch));
    tiles[row_axis] = ceil_div(map.extents[row_axis], rows);
    by_row = map.varies_along(row_axis);
  }
  output_tiles = Dims(tiles.begin(), tiles.begin() + map.kept).product();
  reduced_tiles = tiles.product() / output_tiles;
  totals = pitch * (row_axis < map.kept ? rows : 1);
  // A segment of a product could overflow, where an earlier zero keeps the whole at 0.
  if (map.combine == Combine::none || map.combine == Combine::product ||
      map.code[map.result].integer)
    return;
  const i64 wanted = std::min(reduced_tiles / kSegmentTiles, kMostSegments / output_tiles);
  segments = static_cast<int>(std::bit_floor(static_cast<u64>(std::max<i64>(wanted, 1))));
}

MapWorker::MapWorker(const Kernels& kernels, const Map& map, const MapTiling& tiling, Arena& arena)
    : kernels_(kernels),
      map_(map),
      tiling_(tiling),
      slots_(arena.take<Rows>(map.code.size())),
      floats_(arena.take<Rows>(map.code.size())),
      integers_(arena.take<Integers>(map.code.size())),
      packed_(arena.take<i64>(1UL * tiling.rows * tiling.pitch)),
      totals_(arena.take<double>(1UL * tiling.rows * tiling.pitch)),
      integer_totals_{arena.take<i64>(1UL * tiling.rows * tiling.pitch)},
      rounded_totals_(arena.take<float>(1UL * tiling.rows * tiling.pitch)),
      corner_(map.extents) {
  const int total_columns = map.inner < map.kept ? 1 : 0;
  integer_totals_.row_stride = tiling.row_axis < map.kept ? tiling.pitch : 0;
  integer_totals_.column_stride = total_columns;
  for (std::size_t i = 0; i < map.code.size(); ++i) {
    const int rows = tiling.by_row[i] ? tiling.rows : 1;
    if (map.code[i].integer) {
      const int columns = tiling.by_column[i] ? tiling.columns : 1;
      i64* const data = arena.take<i64>(1UL * rows * columns);
      if (data != nullptr) integers_[i] = {data, rows > 1 ? columns : 0, columns > 1 ? 1 : 0};
      continue;
    }
    float* const data = arena.take<float>(1UL * rows * tiling.pitch);
    if (data == nullptr) continue;
    // Whole vectors are computed, and stale subnormals past a row's end would be slow.
    std::fill_n(data, rows * tiling.pitch,
                map.code[i].code == Code::number ? map.numbers[map.code[i].which] : 0.0F);
    slots_[i] = floats_[i] = {data, rows > 1 ? tiling.pitch : 0};
  }
}

void MapWorker::run(i64 output_tile) {
  move_to(0, map_.kept, output_tile);
  if (map_.combine == Combine::none) {
    if (!evaluate(true)) store(rows_, columns_);
    return;
  }
  reduce(0, tiling_.reduced_tiles);
  store_totals();
}

void MapWorker::reduce_segment(i64 output_tile, i64 segment, double* totals) {
  const auto start = [this](i64 i) { return tiling_.reduced_tiles * i / tiling_.segments; };
  move_to(0, map_.kept, output_tile);
  reduce(start(segment), start(segment + 1));
  std::copy_n(totals_, tiling_.totals, totals);
}

void MapWorker::merge_segments(i64 output_tile, const double* totals, i64 stride) {
  std::copy_n(totals, tiling_.totals, totals_);
  for (i64 segment = 1; segment < tiling_.segments; ++segment) {
    for (int i = 0; i < tiling_.totals; ++i)
      totals_[i] = combined(map_.combine, totals_[i], totals[segment * stride + i]);
  }
  move_to(0, map_.kept, output_tile);
  store_totals();
}

void MapWorker::reduce(i64 first_tile, i64 end_tile) {
  for (i64 tile = first_tile; tile < end_tile; ++tile) {
    move_to(map_.kept, tiling_.tiles.size(), tile);
    evaluate(false);
    accumulate(tile == first_tile);
  }
}

void MapWorker::store_totals() {
  move_to(map_.kept, tiling_.tiles.size(), 0);
  const int rows = integer_totals_.row_stride != 0 ? rows_ : 1;
  const int columns = integer_totals_.column_stride != 0 ? columns_ : 1;
  const Integers own = integers_[map_.result];
  if (map_.code[map_.result].integer) {
    integers_[map_.result] = integer_totals_;
    store(rows, columns);
    integers_[map_.result] = own;
    return;
  }
  for (int i = 0; i < rows * tiling_.pitch; ++i) {
    rounded_totals_[i] = static_cast<float>(totals_[i] * map_.scale);
  }
  floats_[map_.result] = {rounded_totals_, tiling_.pitch};
  store(rows, columns);
  floats_[map_.result] = slots_[map_.result];
}

void MapWorker::move_to(int first_axis, int end_axis, i64 tile) {
  for (int axis = end_axis - 1; axis >= first_axis; --axis) {
    const i64 count = tiling_.tiles[axis];
    corner_[axis] = tile < count ? tile : tile % count;
    tile = tile < count ? 0 : tile / count;
    const auto extent = [&](int size) {
      corner_[axis] *= size;
      return static_cast<int>(std::min<i64>(size, map_.extents[axis] - corner_[axis]));
    };
    if (axis == map_.inner) columns_ = extent(tiling_.columns);
    if (axis == tiling_.row_axis) rows_ = extent(tiling_.rows);
  }
}

Strided MapWorker::tile_of(const Map::Array& array) const {
  i64 offset = 0;
  for (int axis = 0; axis < corner_.size(); ++axis) offset += corner_[axis] * array.strides[axis];
  return {array.data + offset * size_of(array.dtype), array.dtype,
          tiling_.row_axis < 0 ? 0 : array.strides[tiling_.row_axis], array.strides[map_.inner]};
}

Rows MapWorker::in_place(const Strided& tile) const {
  if (!tile.has_float_rows() || (columns_ & (kernels_.lanes - 1)) != 0) return {};
  return {tile.floats(), tile.row_stride};
}

void MapWorker::for_each_place(int i, auto visit) const {
  const int rows = tiling_.by_row[i] ? rows_ : 1;
  const int columns = tiling_.by_column[i] ? columns_ : 1;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) visit(row, column);
    if (columns < columns_ && !map_.code[i].integer) {
      std::fill_n(&number(i, row, 1), columns_ - 1, number(i, row, 0));
    }
  }
}

bool MapWorker::evaluate(bool may_store) {
  for (int i = 0; i < std::ssize(map_.code); ++i) {
    const Map::Instruction& instruction = map_.code[i];
    if (instruction.code == Code::load) {
      load(i);
    } else if (instruction.code != Code::floating) {
      evaluate_scalars(i);
    } else {
      Instruction vector{static_cast<Op>(instruction.which)};
      std::ranges::copy(instruction.args, vector.args.begin());
      const bool last = may_store && i == map_.result && map_.output_offset == Map::kNone;
      const Rows direct = last ? in_place(tile_of(map_.output)) : Rows{};
      const int rows = tiling_.by_row[i] || direct.data != nullptr ? rows_ : 1;
      kernels_.operations[instruction.which](
          vector, floats_, direct.data != nullptr ? direct : slots_[i], rows, columns_);
      if (direct.data != nullptr && i + 1 == std::ssize(map_.code)) return true;
      floats_[i] = direct.data != nullptr ? direct : slots_[i];
    }
  }
  return false;
}

void MapWorker::evaluate_scalars(int i) {
  const auto [code, integer, which, args] = map_.code[i];
  const auto define = [&, integer = integer](auto value) {
    if (integer) {
      for_each_place(i,
                     [&](int r, int c) { integers_[i].at(r, c) = static_cast<i64>(value(r, c)); });
    } else {
      for_each_place(i, [&](int r, int c) { number(i, r, c) = static_cast<float>(value(r, c)); });
    }
  };
  const int x = args[0];
  const int y = args[1];
  const int z = args[2];
  if (code == Code::affine) {
    const Map::Affine& affine = map_.affines[which];
    i64 first = affine.base;
    for (int axis = 0; axis < corner_.size(); ++axis) first += corner_[axis] * affine.strides[axis];
    const i64 down = tiling_.row_axis < 0 ? 0 : affine.strides[tiling_.row_axis];
    define([&](int r, int c) { return first + r * down + c * affine.strides[map_.inner]; });
  } else if (code == Code::select) {
    define([&](int r, int c) { return integers_[number(x, r, c) != 0 ? y : z].at(r, c); });
  } else if (code == Code::to_float) {
    define([&](int r, int c) { return integers_[x].at(r, c); });
  } else if (code == Code::to_integer) {
    define([&](int r, int c) { return saturate(number(x, r, c)); });
  } else if (code == Code::check) {
    define([&, fault = which](int r, int c) {
      if (number(x, r, c) == 0)
        std::atomic_ref(*map_.fault).store(fault, std::memory_order_relaxed);
      return number(x, r, c);
    });
  } else if (code == Code::integral) {
    switch (static_cast<IntegerOp>(which)) {
#define SATEEN_INTERPRET(name, compares, expression)        \
  case IntegerOp::name:                                     \
    return define([&](int r, int c) -> i64 {                \
      const i64 a = integers_[x].at(r, c);                  \
      [[maybe_unused]] const i64 b = integers_[y].at(r, c); \
      return expression;                                    \
    });
      SATEEN_INTEGER_OPERATIONS(SATEEN_INTERPRET)
#undef SATEEN_INTERPRET
    }
  }
}

void MapWorker::load(int i) {
  const Map::Instruction& instruction = map_.code[i];
  const Strided tile = tile_of(map_.arrays[instruction.which]);
  const int offset = instruction.args[0];
  const int size = size_of(tile.dtype);
  const auto address = [&](int row, int column) {
    const i64 computed = offset == Map::kNone ? 0 : integers_[offset].at(row, column);
    return tile.at(row, column).data + computed * size;
  };
  if (instruction.integer) {
    return for_each_place(
        i, [&](int r, int c) { integers_[i].at(r, c) = read_integer(address(r, c), tile.dtype); });
  }
  const int rows = tiling_.by_row[i] ? rows_ : 1;
  floats_[i] = slots_[i];
  if (offset == Map::kNone || !(tiling_.by_row[offset] || tiling_.by_column[offset])) {
    const Strided moved{address(0, 0), tile.dtype, tile.row_stride, tile.column_stride};
    if (const Rows there = in_place(moved); there.data != nullptr) {
      floats_[i] = there;
    } else {
      kernels_.load(moved, rows, columns_, slots_[i]);
    }
    return;
  }
  auto* const packed = reinterpret_cast<std::byte*>(packed_);
  for (int row = 0; row < rows; ++row) {
    Strided from{address(row, 0), tile.dtype, 0, tile.column_stride};
    if (tiling_.by_column[offset]) {
      for (i64 c = 0; c < columns_; ++c) {
        copy_element(packed + c * size, address(row, static_cast<int>(c)), size);
      }
      from = {packed, tile.dtype, 0, 1};
    }
    kernels_.load(from, 1, columns_, {&number(i, row, 0), 0});
  }
}

void MapWorker::accumulate(bool first) {
  const int result = map_.result;
  const Integers& to = integer_totals_;
  if (map_.code[result].integer) {
    for (int r = 0; r < rows_; ++r) {
      for (int c = 0; c < columns_; ++c) {
        const bool fresh =
            first && (r == 0 || to.row_stride != 0) && (c == 0 || to.column_stride != 0);
        const i64 value = integers_[result].at(r, c);
        to.at(r, c) = fresh ? value : combined(map_.combine, to.at(r, c), value);
      }
    }
    return;
  }
  if (first) std::fill_n(totals_, tiling_.totals, neutral(map_.combine));
  if (map_.combine != Combine::product) {
    return kernels_.reductions[static_cast<int>(map_.combine)](
        floats_[result], rows_, columns_, totals_, to.row_stride, to.column_stride);
  }
  for (int r = 0; r < rows_; ++r) {
    for (int c = 0; c < columns_; ++c) {
      totals_[r * to.row_stride + c * to.column_stride] *= number(result, r, c);
    }
  }
}

void MapWorker::store(int rows, int columns) const {
  const Strided tile = tile_of(map_.output);
  const int result = map_.result;
  const int offset = map_.output_offset;
  const bool floating = is_floating(tile.dtype);
  if (floating && offset == Map::kNone) return kernels_.store(floats_[result], rows, columns, tile);

  const int size = size_of(tile.dtype);
  auto* const packed = reinterpret_cast<std::byte*>(packed_);
  for (int r = 0; r < rows; ++r) {
    if (floating)
      kernels_.store({&number(result, r, 0), 0}, 1, columns, {packed, tile.dtype, 0, 1});
    for (i64 c = 0; c < columns; ++c) {
      const i64 computed = offset == Map::kNone ? 0 : integers_[offset].at(r, c);
      if (computed < 0) continue;
      // The low bytes of an integer come first.
      const i64 whole = floating                    ? 0
                        : map_.code[result].integer ? integers_[result].at(r, c)
                                                    : i64{number(result, r, c) != 0};
      copy_element(tile.at(r, c).data + computed * size,
                   floating ? packed + c * size : static_cast<const void*>(&whole), size);
    }
  }
}

}  // namespace sateen::detail::cpu
