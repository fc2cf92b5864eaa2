// Attention, a strip of queries at a time, so that the scores never leave L1.
#include <algorithm>
#include <utility>

#include "cpu/product/cost.h"
#include "cpu/rowwise/glue.h"
#include "cpu/runtime/cut.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/partition.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/kernels.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

struct Operands {
  const TensorView& q;
  const TensorView& k;
  const TensorView& v;
  const TensorView& out;
  float scale;
};

/// Tokens by features. Heads are numbered through the whole batch.
Strided head_of(const TensorView& tensor, std::int64_t head) {
  const std::int64_t offset =
      head / tensor.shape[1] * tensor.strides[0] + head % tensor.shape[1] * tensor.strides[1];
  return {static_cast<std::byte*>(tensor.data) + offset * size_of(DType::float32), DType::float32,
          tensor.strides[2], 1};
}

/// A copy of a matrix as the b of a product.
class Factor {
 public:
  Factor(const Kernels& kernels, std::int64_t depth, std::int64_t columns, Arena& arena)
      : kernels_(kernels),
        depth_(depth),
        columns_(columns),
        panels_(arena.take<float>(depth * round_up(columns, kernels.panel_columns))),
        sums_{nullptr, round_up(columns, kMaxLanes)} {
    sums_.data = arena.take<float>(kTileRows * sums_.stride);
  }

  void read(const Strided& matrix) const {
    const std::int64_t width = kernels_.panel_columns;
    for (std::int64_t column = 0; column < columns_; column += width) {
      kernels_.load(matrix.at(0, column), depth_, std::min(width, columns_ - column),
                    {panels_ + column * depth_, width});
    }
  }

  /// Fetches `later` meanwhile. The result is valid until the next call.
  [[nodiscard]] Rows multiply(Rows a, int rows, const PrefetchList& later) const {
    const std::int64_t width = kernels_.panel_columns;
    kernels_.multiply_outer(
        {.rows = rows,
         .columns = static_cast<int>(columns_),
         .depth = depth_,
         .a = a,
         .b = {{reinterpret_cast<std::byte*>(panels_), DType::float32, width, 1},
               depth_ * width * size_of(DType::float32)},
         .sums = sums_,
         .prefetch = later.spread(depth_ * ceil_div(columns_, width), kernels_.prefetch_bytes)});
    return sums_;
  }

 private:
  const Kernels& kernels_;
  std::int64_t depth_;
  std::int64_t columns_;
  float* panels_;
  Rows sums_;
};

/// One thread's share of a call.
class AttentionWorker {
 public:
  AttentionWorker(const Kernels& kernels, const Operands& call, Arena& arena)
      : kernels_(kernels),
        call_(call),
        keys_(kernels, call.k.shape[3], call.k.shape[2], arena),
        values_(kernels, call.v.shape[2], call.v.shape[3], arena) {}

  void run(std::int64_t head, Range queries) {
    if (std::exchange(head_, head) != head) {
      keys_.read(head_of(call_.k, head).transposed());
      values_.read(head_of(call_.v, head));
    }
    const Strided q = head_of(call_.q, head).at(queries.begin, 0);
    const Strided out = head_of(call_.out, head).at(queries.begin, 0);
    const Cut strips(queries.size(), kTileRows, 1);
    for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
      const std::int64_t row = strips.begin(strip);
      const auto rows = static_cast<int>(strips.size(strip));
      later_.clear();
      later_.add(Region::of(out.at(row, 0), rows, call_.out.shape[3]));
      const Rows scores = keys_.multiply({q.at(row, 0).floats(), q.row_stride}, rows, later_);
      kernels_.softmax(scores, rows, call_.k.shape[2], call_.scale);
      later_.clear();
      later_.add(Region::of(q.at(row + rows, 0), strips.size(strip + 1), call_.q.shape[3]));
      kernels_.store(values_.multiply(scores, rows, later_), rows, call_.out.shape[3],
                     out.at(row, 0));
    }
  }

 private:
  const Kernels& kernels_;
  const Operands& call_;
  Factor keys_;
  Factor values_;
  /// The head that those two hold.
  std::int64_t head_ = -1;
  PrefetchList later_;
};

}  // namespace

void attend(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
            float scale) {
  const Kernels& target = kernels();
  const Operands call{q, k, v, out, scale};
  const std::int64_t heads = q.shape[0] * q.shape[1];
  const double products = real(q.shape.product() + out.shape.product()) * real(k.shape[2]);
  const Demand demand(products / target.lanes, num_threads());
  const std::int64_t height = ceil_div(q.shape[2], ceil_div(demand.tasks(16), heads));
  const Cut queries(q.shape[2], round_up(height, kTileRows), kTileRows);

  Arena counter;
  const AttentionWorker sized(target, call, counter);
  std::byte* const memory = workspace(demand.threads * counter.used());
  in_parallel(demand.threads, heads * queries.parts(), [&](Tasks& tasks) {
    Arena arena(memory + tasks.thread() * counter.used());
    AttentionWorker worker(target, call, arena);
    while (const auto task = tasks.take()) {
      worker.run(*task / queries.parts(), queries.range(*task % queries.parts()));
    }
  });
}

}  // namespace sateen::detail::cpu
