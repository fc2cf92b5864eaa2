#include "cuda/product/arguments.h"

#include "core/extent.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/arguments.h"
#include "cuda/kernels/product/product_job.h"
#include "cuda/runtime/layout.h"
#include "cuda/sparse/sparse_storage.h"

namespace sateen::detail::cuda {
namespace {

const char* end_of(const Matrix& factor, std::int64_t rows, const Product& p) {
  const auto [first, count] = extent_of(factor, rows, p.k, p.batch);
  const auto end =
      reinterpret_cast<std::intptr_t>(factor.data) + (first + count) * size_of(factor.dtype);
  return reinterpret_cast<const char*>(end);  // NOLINT(performance-no-int-to-ptr)
}

/// Whether what the kernel takes for the weight was written before its predecessor began.
bool has_constant_weight(const Schedule& schedule, const Product& p) {
  if (p.quantized) return true;
  if (p.a.sparse) return p.a.sparse->constant && (schedule.swapped || gathers(p));
  return p.packed && !schedule.feeds[schedule.swapped ? 0 : 1].relayout;
}

kernels::ProductJob job_of(const Schedule& schedule, const Product& p) {
  kernels::ProductJob job{};
  job.m = p.m;
  job.n = p.n;
  job.k = p.k;
  job.unit_rows = schedule.unit_rows;
  job.unit_columns = schedule.unit_columns;
  job.units = schedule.unit_rows * schedule.unit_columns;
  for (int axis = 0; axis < p.batch.size(); ++axis)
    job.units *= (schedule.fixed_axes >> axis & 1) != 0 ? 1 : p.batch[axis];
  job.band = schedule.band;
  job.splits = schedule.splits;
  job.constant_weight = has_constant_weight(schedule, p) ? 1 : 0;
  job.token_scale = fixed_token_scale(p);
  job.a_end = end_of(p.a, p.m, p);
  job.b_end = end_of(p.b, parts_of_b(p) * p.n, p);
  const Matrix& sparse = p.a.sparse ? p.a : p.b;
  if (sparse.sparse) job.sparse = sparse_layout(*sparse.sparse, sparse.dtype);
  if (p.norm) {
    const auto address = [](const std::optional<Matrix>& vector) {
      return vector ? reinterpret_cast<const char*>(vector->data) : nullptr;
    };
    job.norm = {address(p.norm->weight), address(p.norm->bias), p.norm->epsilon};
  }

  const Convolution conv = p.conv.value_or(Convolution{});
  const auto axis = [](const ConvAxis& of, std::int64_t results) {
    return kernels::ConvAxis{.input = of.input,
                             .results = results,
                             .taps = of.taps,
                             .stride = of.stride,
                             .dilation = of.dilation,
                             .before = of.before,
                             .input_dilation = of.input_dilation};
  };
  const auto phases = [](const PhaseAxis& of) {
    return kernels::PhaseAxis{of.count, of.crop, of.results, 2 * of.stride};
  };
  job.conv = {.channels = conv.channels,
              .padded_channels = p.k / conv.taps(),
              .height = axis(conv.height, schedule.map[0]),
              .width = axis(conv.width, schedule.map[1]),
              .phases = {conv.phases.filters, 2 * conv.phases.image_stride,
                         phases(conv.phases.height), phases(conv.phases.width)}};
  return job;
}

struct FactorShape {
  /// Of each part.
  std::int64_t rows;
  int parts;
  std::int64_t k;
  const Dims& batch;
};

/// Writes the map for whole tiles, and the one for the last.
void map_factor(std::span<TensorMap, 2> maps, const Feed& feed, const Matrix& matrix,
                const FactorShape& shape) {
  if (!feed.box) return;
  const auto& [rows, parts, k, batch] = shape;
  maps[0] = feed.transposed ? make_tensor_map(transposed(matrix), k, parts * rows, batch, *feed.box)
                            : make_tensor_map(matrix, parts * rows, k, batch, *feed.box);
  const TmaBox edge{static_cast<int>(rows % feed.box->rows), feed.box->columns};
  maps[1] = feed.transposed || edge.rows == 0
                ? maps[0]
                : make_tensor_map(matrix, parts * rows, k, batch, edge);
}

void map_patches(std::span<TensorMap, 2> maps, const Schedule& schedule, const Product& p) {
  const auto& box = schedule.feeds[0].box;
  if (!box) return;
  maps[0] = make_im2col_map(p, schedule.map, *box);
  const TmaBox edge{static_cast<int>(p.m % box->rows), box->columns};
  maps[1] = edge.rows == 0 ? maps[0] : make_im2col_map(p, schedule.map, edge);
}

}  // namespace

void launch_product(const Kernel& kernel, const Schedule& schedule, const Product& p,
                    void* stream) {
  const auto& [a_feed, b_feed] = schedule.feeds;
  std::array<TensorMap, 4> maps{};
  const auto of_a = std::span(maps).first<2>();
  const auto of_b = std::span(maps).last<2>();
  const Matrix b = p.conv ? filter_taps(p) : p.b;
  if (p.conv) {
    map_patches(of_a, schedule, p);
    map_factor(of_b, b_feed, b, {p.n, 1, p.conv->channels, tap_counts(p)});
  } else {
    map_factor(of_a, a_feed, p.a, {p.m, 1, p.k, p.batch});
    map_factor(of_b, b_feed, b, {p.n, parts_of_b(p), p.k, p.batch});
  }
  launch_job(kernel, schedule, p, job_of(schedule, p),
             {.a = {&p.a, a_feed.box && !p.conv}, .b = {&b, b_feed.box.has_value()}}, maps, stream);
}

}  // namespace sateen::detail::cuda
