#include "cuda/product/arguments.h"

#include <cstring>

#include "core/extent.h"
#include "core/support.h"
#include "cuda/runtime/layout.h"
#include "cuda/sparse/sparse_storage.h"

namespace sateen::detail::cuda {
namespace {

// For whole tiles and for the last, of a and of b.
constexpr std::size_t kFactorMaps = 4;

std::intptr_t end_of(const Matrix& factor, std::int64_t rows, const Problem& p) {
  const auto [first, count] = extent_of(factor, rows, p.k, p.batch);
  return reinterpret_cast<std::intptr_t>(factor.data) + (first + count) * size_of(factor.dtype);
}

/// Whether what the kernel takes for the weight was written before its predecessor began.
bool has_constant_weight(const Schedule& schedule, const Problem& p) {
  if (p.a.sparse) return p.a.sparse->constant && (schedule.swapped || gathers(p));
  return p.packed && !schedule.feeds[schedule.swapped ? 0 : 1].relayout;
}

class Arguments {
 public:
  void write(const Schedule& schedule, const Problem& p) {
    const std::int64_t units = schedule.unit_rows * schedule.unit_columns * p.batch.product();
    words_ = {p.m,
              p.n,
              p.k,
              schedule.unit_rows,
              schedule.unit_columns,
              units,
              schedule.band,
              schedule.splits,
              has_constant_weight(schedule, p)};
    words_.push_back(end_of(p.a, p.m, p));
    words_.push_back(end_of(p.b, p.parts * p.n, p));
    const Matrix& sparse = p.a.sparse ? p.a : p.b;
    const auto layout =
        sparse.sparse ? sparse_layout(*sparse.sparse, sparse.dtype) : kernels::SparseLayout{};
    words_.insert(words_.end(), {layout.size, layout.steps, layout.block_rows, layout.block_columns,
                                 layout.cell_bytes_in_all});
    add_geometry(schedule, p);
    words_.insert(words_.end(), p.batch.begin(), p.batch.end());
    if (p.batch.empty()) words_.push_back(1);
    maps_.assign(kFactorMaps + p.outputs.size(), {});

    if (p.conv) {
      add_patches(schedule, p);
      add_factor(2, schedule.feeds[1], filter_taps(p), {p.n, 1, p.conv->channels, tap_counts(p)});
    } else {
      add_factor(0, schedule.feeds[0], p.a, {p.m, 1, p.k, p.batch});
      add_factor(2, schedule.feeds[1], p.b, {p.n, p.parts, p.k, p.batch});
    }
    for (std::size_t i = 0; i < p.outputs.size(); ++i) {
      const bool tma = schedule.ports[i].access == kernels::Access::staged_tma;
      add_view(p.outputs[i], tma);
      const TmaBox slab{kernels::kSlabRows, kernels::slab_columns(schedule.warp_columns)};
      if (!tma) continue;
      maps_[kFactorMaps + i] =
          schedule.ports[i].transposed
              ? make_tensor_map(transposed(p.outputs[i]), p.n, p.m, p.batch, slab)
              : make_tensor_map(p.outputs[i], p.m, p.n, p.batch, slab);
    }
    for (const Matrix& operand : p.operands) add_view(operand, false);
    for (Matrix index : p.indices) {
      index.dtype = DType::boolean;  // Its strides count one for each step.
      add_view(index, false);
    }

    const std::size_t first_scalar = words_.size();
    words_.resize(first_scalar + p.scalars.size() / 2 + 1);
    if (!p.scalars.empty()) {
      std::memcpy(&words_[first_scalar], p.scalars.data(), p.scalars.size() * sizeof(float));
    }
  }

  std::array<void*, 2> pointers() { return {maps_.data(), words_.data()}; }

 private:
  struct FactorShape {
    /// Of each part.
    std::int64_t rows;
    int parts;
    std::int64_t k;
    const Dims& batch;
  };

  void add_factor(int slot, const Feed& feed, const Matrix& matrix, const FactorShape& shape) {
    add_view(matrix, feed.box.has_value());
    if (!feed.box) return;
    const auto& [rows, parts, k, batch] = shape;
    maps_[slot] = feed.transposed
                      ? make_tensor_map(transposed(matrix), k, parts * rows, batch, *feed.box)
                      : make_tensor_map(matrix, parts * rows, k, batch, *feed.box);
    const TmaBox edge{static_cast<int>(rows % feed.box->rows), feed.box->columns};
    maps_[slot + 1] = feed.transposed || edge.rows == 0
                          ? maps_[slot]
                          : make_tensor_map(matrix, parts * rows, k, batch, edge);
  }

  void add_geometry(const Schedule& schedule, const Problem& p) {
    const Convolution conv = p.conv.value_or(Convolution{});
    words_.insert(words_.end(), {conv.channels, p.k / conv.taps()});
    for (int i = 0; i < 2; ++i) {
      const ConvAxis& axis = i == 0 ? conv.height : conv.width;
      words_.insert(words_.end(), {axis.input, schedule.map[i], axis.taps, axis.stride,
                                   axis.dilation, axis.before, axis.input_dilation});
    }
  }

  void add_patches(const Schedule& schedule, const Problem& p) {
    add_view(p.a, false);
    const auto& box = schedule.feeds[0].box;
    if (!box) return;
    maps_[0] = make_im2col_map(p, schedule.map, *box);
    const TmaBox edge{static_cast<int>(p.m % box->rows), box->columns};
    maps_[1] = edge.rows == 0 ? maps_[0] : make_im2col_map(p, schedule.map, edge);
  }

  void add_view(const Matrix& matrix, bool tma) {
    const int size = matrix.sparse ? 1 : size_of(matrix.dtype);
    words_.push_back(reinterpret_cast<std::intptr_t>(matrix.data));
    words_.push_back(matrix.row_stride * size);
    words_.push_back(matrix.column_stride * size);
    for (const std::int64_t stride : matrix.batch_strides) {
      words_.push_back(tma ? stride / tma_batch_step(matrix) : stride * size);
    }
    if (matrix.batch_strides.empty()) words_.push_back(0);
  }

  std::vector<std::int64_t> words_;
  std::vector<TensorMap> maps_;
};

}  // namespace

void launch_product(const Kernel& kernel, const Schedule& schedule, const Problem& problem,
                    void* stream) {
  // The driver copies the arguments at the launch, so one buffer serves all of a thread's calls.
  thread_local Arguments arguments;
  arguments.write(schedule, problem);
  kernel.launch(schedule.launch, arguments.pointers().data(), stream);
}

}  // namespace sateen::detail::cuda
