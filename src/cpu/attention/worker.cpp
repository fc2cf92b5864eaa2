#include "cpu/attention/worker.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/support.h"

namespace sateen::detail::cpu {
namespace {

Rows take_rows(Arena& arena, std::int64_t rows, std::int64_t columns) {
  const std::int64_t stride = round_up(columns, kMaxLanes);
  return {arena.take<float>(rows * stride), stride};
}

}  // namespace

Batch sharing_keys(const Attention& problem) {
  return Batch::sharing(problem, [&](int axis) {
    return problem.k.batch_strides[axis] == 0 && problem.v.batch_strides[axis] == 0 &&
           (!problem.lengths || problem.lengths->batch_strides[axis] == 0);
  });
}

Partition attention_tasks(const Kernels& kernels, const Attention& problem, const Demand& demand) {
  const Batch batch = sharing_keys(problem);
  const Cut rows(problem.m, kTileRows, 1);
  const std::int64_t strips = rows.parts() * batch.shared();
  const bool one_block = problem.keys <= KeyBlock::capacity(kernels, problem);
  // Consecutive tasks share a lone block. With several, each task copies its own, and needs the
  // rows to pay for that.
  std::int64_t height =
      ceil_div(strips, ceil_div(demand.tasks(one_block ? 32 : 4), batch.groups()));
  if (!one_block) {
    // The queries and their sums take a quarter of L2, like a block.
    const std::int64_t bytes = kTileRows * (problem.depth + problem.n) * size_of(DType::float32);
    height = std::min(height, l2_bytes() / 4 / bytes);
  }
  const Cut whole(1, 1, 1);
  Partition parts{
      demand.threads,
      batch,
      rows,
      whole,
      whole,
      {Cut(batch.groups(), batch.groups() / demand.tasks(), 1), whole, Cut(strips, height, 1)}};
  parts.threads = static_cast<int>(std::min<std::int64_t>(parts.threads, parts.tasks()));
  return parts;
}

AttentionWorker::AttentionWorker(const Kernels& kernels, const Attention& problem,
                                 KeyReading reading, const Partition& parts, Epilogue& epilogue,
                                 Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      parts_(parts),
      epilogue_(epilogue),
      block_keys_(KeyBlock::capacity(kernels, problem)),
      block_(kernels, problem, reading, arena),
      queries_(take_rows(arena, kTileRows, problem.depth)),
      products_(take_rows(arena, kTileRows, block_keys_)),
      mask_copy_(take_rows(arena, problem.mask ? kTileRows : 0, block_keys_)),
      keeps_strips_(problem.keys > block_keys_) {
  const std::int64_t strips = keeps_strips_ ? parts.grid[kRows].size(0) : 1;
  sums_ = take_rows(arena, strips * kTileRows, problem.n);
  running_ = arena.take<RunningSoftmax>(strips);
}

void AttentionWorker::run(std::int64_t task) {
  const Grid<Range> ranges = parts_.ranges(task);
  for (std::int64_t group = ranges[kGroups].begin; group < ranges[kGroups].end; ++group) {
    run_group(group, ranges[kRows]);
  }
}

void AttentionWorker::run_group(std::int64_t group, Range strips) {
  const std::int64_t first_entry = group * parts_.batch.shared();
  const std::int64_t length = length_of(first_entry);
  const Strided k = parts_.batch.at(problem_.k, first_entry);
  const Strided v = parts_.batch.at(problem_.v, first_entry);
  const Cut blocks(length, block_keys_, kernels_.panel_columns);
  const std::int64_t per_entry = parts_.rows.parts();
  for (std::int64_t block = 0; block < blocks.parts(); ++block) {
    const Range keys = blocks.range(block);
    std::int64_t entry = first_entry + strips.begin / per_entry;
    std::int64_t part = strips.begin % per_entry;
    for (std::int64_t i = 0; i < strips.size(); ++i, ++part) {
      if (part == per_entry) {
        part = 0;
        ++entry;
      }
      const Range rows = parts_.rows.range(part);
      const std::int64_t seen = seen_by(rows.end - 1, length);
      if (seen <= keys.begin && block > 0) continue;
      select(entry);
      const std::int64_t slot = keeps_strips_ ? i : 0;
      const Strip strip{rows.begin,
                        static_cast<int>(rows.size()),
                        running_ + slot,
                        {sums_.data + slot * kTileRows * sums_.stride, sums_.stride}};
      if (seen > 0) {
        block_.read(k.at(keys.begin, 0), v.at(keys.begin, 0), keys.size());
        attend(strip, {keys.begin, std::min(keys.end, seen)}, length);
      }
      if (seen <= keys.end) finish(strip, seen > 0);
    }
  }
}

void AttentionWorker::select(std::int64_t entry) {
  if (entry == entry_) return;
  entry_ = entry;
  epilogue_.select(entry);
  q_ = parts_.batch.at(problem_.q, entry);
  if (problem_.mask) mask_ = parts_.batch.at(*problem_.mask, entry);
}

std::int64_t AttentionWorker::length_of(std::int64_t entry) const {
  if (!problem_.lengths) return problem_.keys;
  std::int32_t length = 0;
  std::memcpy(&length, parts_.batch.at(*problem_.lengths, entry).data, sizeof length);
  return std::clamp<std::int64_t>(length, 0, problem_.keys);
}

std::int64_t AttentionWorker::seen_by(std::int64_t row, std::int64_t length) const {
  return problem_.causal ? row + 1 + length - problem_.m : length;
}

void AttentionWorker::attend(const Strip& strip, Range keys, std::int64_t length) {
  const auto columns = static_cast<int>(keys.size());
  const bool first = keys.begin == 0;
  later_.clear();
  epilogue_.prefetch({strip.row, 0, strip.rows, static_cast<int>(problem_.n)}, later_);
  block_.multiply_keys(read_queries(strip), strip.rows, columns, products_, later_);
  kernels_.softmax({.rows = strip.rows,
                    .columns = columns,
                    .products = products_,
                    .scale = problem_.scale,
                    .mask = read_mask(strip, keys),
                    .boolean = mask_.dtype == DType::boolean,
                    .visible = static_cast<int>(seen_by(strip.row, length) - keys.begin),
                    .running = strip.running,
                    .sums = first ? Rows{} : strip.sums,
                    .features = static_cast<int>(problem_.n)});
  later_.clear();
  later_.add(Region::of(q_.at(strip.row + strip.rows, 0), kTileRows, problem_.depth));
  block_.multiply_values(products_, strip.rows, columns, strip.sums, !first, later_);
}

Rows AttentionWorker::read_queries(const Strip& strip) const {
  const Strided q = q_.at(strip.row, 0);
  if (q.has_float_rows()) return {q.floats(), q.row_stride};
  kernels_.load(q, strip.rows, problem_.depth, queries_);
  return queries_;
}

Strided AttentionWorker::read_mask(const Strip& strip, Range keys) const {
  if (!problem_.mask) return {};
  const Strided mask = mask_.at(strip.row, keys.begin);
  if (mask.column_stride == 1) return mask;
  kernels_.load(mask, strip.rows, keys.size(), mask_copy_);
  return {reinterpret_cast<std::byte*>(mask_copy_.data), DType::float32, mask_copy_.stride, 1};
}

void AttentionWorker::finish(const Strip& strip, bool saw_keys) {
  const auto features = static_cast<int>(problem_.n);
  std::array<float, kTileRows> factors = {};
  for (int row = 0; row < strip.rows; ++row) {
    if (const float total = saw_keys ? strip.running->total[row] : 0; total != 0) {
      factors[row] = 1 / total;
    } else {
      // Its weights were zero, but the values that they multiplied may not have been finite.
      std::fill_n(strip.sums.data + row * strip.sums.stride, strip.sums.stride, 0.0F);
    }
  }
  if (const Rows out = epilogue_.plain_output({strip.row, 0, strip.rows, features}); out.data) {
    return kernels_.scale_rows(strip.sums, strip.rows, features, factors.data(), out);
  }
  kernels_.scale_rows(strip.sums, strip.rows, features, factors.data(), strip.sums);
  for (int column = 0; column < features; column += kTileColumns) {
    epilogue_.apply({strip.row, column, strip.rows, std::min(kTileColumns, features - column)},
                    {Rows{strip.sums.data + column, strip.sums.stride}});
  }
}

}  // namespace sateen::detail::cpu
