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
  const std::int64_t segments = Segments::count(problem);
  const bool one_block = problem.keys <= KeyBlock::capacity(kernels, problem);
  // Consecutive tasks share a lone block. With several, each task copies its own, and needs the
  // rows to pay for that.
  const std::int64_t tasks = demand.tasks(one_block ? 32 : 4);
  std::int64_t height = ceil_div(strips, ceil_div(tasks, batch.groups() * segments));
  if (!one_block) {
    // The queries and their sums take a quarter of L2, like a block.
    const std::int64_t bytes = kTileRows * (problem.depth + problem.n) * size_of(DType::float32);
    height = std::min(height, l2_bytes() / 4 / bytes);
  }
  const Cut whole(1, 1, 1);
  const Cut groups(batch.groups(), batch.groups() / demand.tasks(), 1);
  Partition parts{demand.threads, batch, rows,
                  whole,          whole, {groups, Cut(segments, 1, 1), Cut(strips, height, 1)}};
  parts.threads = static_cast<int>(std::min<std::int64_t>(parts.threads, parts.tasks()));
  return parts;
}

AttentionWorker::AttentionWorker(const Kernels& kernels, const Attention& problem,
                                 KeyReading reading, const Segments& segments,
                                 const Partition& parts, Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      segments_(segments),
      parts_(parts),
      epilogue_(epilogue),
      block_keys_(KeyBlock::capacity(kernels, problem)),
      block_(kernels, problem, reading, arena),
      queries_(take_rows(arena, kTileRows, problem.depth)),
      products_(take_rows(arena, kTileRows, block_keys_)),
      mask_copy_(take_rows(arena, problem.mask ? kTileRows : 0, block_keys_)),
      keeps_strips_(problem.keys > block_keys_ && !segments.any()),
      gathered_(keeps_strips_ ? parts.grid[kRows].size(0) : 1, problem.n, arena) {}

void AttentionWorker::run(std::int64_t task) {
  const Grid<Range> ranges = parts_.ranges(task);
  for (std::int64_t group = ranges[kGroups].begin; group < ranges[kGroups].end; ++group) {
    run_segment(group, ranges[kColumns].begin, ranges[kRows]);
  }
}

AttentionWorker::Group AttentionWorker::group_at(std::int64_t index) const {
  const Batch& batch = parts_.batch;
  const std::int64_t entry = index * batch.shared();
  auto length = static_cast<std::int32_t>(problem_.keys);
  if (problem_.lengths) {
    std::memcpy(&length, batch.at(*problem_.lengths, entry).data, sizeof length);
  }
  return {entry, batch.at(problem_.k, entry), batch.at(problem_.v, entry),
          std::clamp<std::int64_t>(length, 0, problem_.keys)};
}

void AttentionWorker::run_segment(std::int64_t index, std::int64_t segment, Range strips) {
  const Group group = group_at(index);
  const Range all = segments_.keys(group.length, segment);
  const Cut blocks(all.size(), block_keys_, kernels_.panel_columns);
  const std::int64_t per_entry = parts_.rows.parts();
  for (std::int64_t block = 0; block < blocks.parts(); ++block) {
    const Range keys{all.begin + blocks.begin(block), all.begin + blocks.begin(block + 1)};
    if (keys.end < group.length) {
      look_ahead(group, {keys.end, std::min(keys.end + keys.size(), group.length)}, strips.size());
    } else if (strips.end == per_entry * parts_.batch.shared() &&
               index + 1 < parts_.batch.groups()) {
      const Group next = group_at(index + 1);
      look_ahead(next, {0, std::min(block_keys_, next.length)}, strips.size());
    }

    std::int64_t entry = group.first_entry + strips.begin / per_entry;
    std::int64_t part = strips.begin % per_entry;
    for (std::int64_t i = 0; i < strips.size(); ++i, ++part) {
      if (part == per_entry) {
        part = 0;
        ++entry;
      }
      const Range rows = parts_.rows.range(part);
      const std::int64_t end = std::min(all.end, seen_by(rows.end - 1, group.length));
      if (end <= keys.begin && block > 0) continue;
      select(entry);
      const std::int64_t number = entry * per_entry + part;
      const Strip strip{
          segments_.any() ? segments_.at(number, segment) : gathered_[keeps_strips_ ? i : 0],
          rows.begin, static_cast<int>(rows.size())};
      if (end > keys.begin) {
        block_.read(group.k.at(keys.begin, 0), group.v.at(keys.begin, 0), keys.size());
        attend(strip, {keys.begin, std::min(keys.end, end)}, group.length, block == 0);
      } else {
        *strip.running = {};
      }
      if (end > keys.end) continue;
      if (!segments_.any()) {
        finish(strip);
      } else if (segments_.complete(number, strip.rows)) {
        finish({segments_.at(number, 0), strip.row, strip.rows});
      }
    }
  }
}

void AttentionWorker::look_ahead(const Group& group, Range keys, std::int64_t strips) {
  const auto spread = [&](const Strided& matrix, std::int64_t features) {
    return Lookahead(Region::of(matrix.at(keys.begin, 0), keys.size(), features), strips, 0);
  };
  // A block that is read in place keeps the memory busy by itself.
  if (!block_.copies_keys()) return;
  next_keys_ = spread(group.k, problem_.depth);
  next_values_ = spread(group.v, problem_.n);
}

void AttentionWorker::select(std::int64_t entry) {
  if (entry == entry_) return;
  entry_ = entry;
  epilogue_.select(entry);
  q_ = parts_.batch.at(problem_.q, entry);
  if (problem_.mask) mask_ = parts_.batch.at(*problem_.mask, entry);
}

std::int64_t AttentionWorker::seen_by(std::int64_t row, std::int64_t length) const {
  return problem_.causal ? row + 1 + length - problem_.m : length;
}

void AttentionWorker::attend(const Strip& strip, Range keys, std::int64_t length, bool first) {
  SoftmaxBlock scores{.rows = strip.rows,
                      .columns = static_cast<int>(keys.size()),
                      .products = products_,
                      .scale = problem_.scale,
                      .mask = read_mask(strip, keys),
                      .boolean = mask_.dtype == DType::boolean,
                      .visible = static_cast<int>(seen_by(strip.row, length) - keys.begin),
                      .running = strip.running,
                      .sums = first ? Rows{} : strip.sums,
                      .features = static_cast<int>(problem_.n)};
  // Models pass padding and causality as masks too, and neither needs multiplying.
  if (problem_.mask) scores.columns = kernels_.mask_reach(scores);
  later_.clear();
  epilogue_.prefetch({strip.row, 0, strip.rows, scores.features}, later_);
  next_keys_.deal(later_);
  block_.multiply_keys(read_queries(strip), strip.rows, scores.columns, products_, later_);
  kernels_.softmax(scores);
  later_.clear();
  later_.add(Region::of(q_.at(strip.row + strip.rows, 0), kTileRows, problem_.depth));
  next_values_.deal(later_);
  block_.multiply_values(products_, strip.rows, scores.columns, strip.sums, !first, later_);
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

void AttentionWorker::finish(const Strip& strip) {
  const auto features = static_cast<int>(problem_.n);
  std::array<float, kTileRows> factors = {};
  for (int row = 0; row < strip.rows; ++row) {
    if (const float total = strip.running->total[row]; total != 0) {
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
