#include "core/support.h"
#include "cuda/kernels/rowwise/norm_job.h"
#include "cuda/rowwise/glue.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using kernels::NormJob;

// A lane's pieces take four registers each. A block that turns its rows has up to 1024 threads, and
// so 64 registers for each.
constexpr int kMaxPieces = 32;
constexpr int kMaxTurnedPieces = 6;

/// Up to here the rows do not fill the card.
constexpr int kFewRows = 2048;

int most_threads(int lanes, bool turned) { return turned ? NormJob::kTurnedRows * lanes : 256; }

Matrix matrix_of(const TensorView& view) {
  return {static_cast<std::byte*>(view.data), view.dtype, view.shape[0] > 1 ? view.strides[0] : 0,
          view.strides[1]};
}

bool is_aligned_vector(const TensorView* view) {
  return view == nullptr ||
         (view->strides[0] == 1 && reinterpret_cast<std::uintptr_t>(view->data) % 16 == 0);
}

const char* address_of(const TensorView* view) {
  return view != nullptr ? static_cast<const char*>(view->data) : nullptr;
}

/// With many rows, fewer lanes to a row keep more bytes in flight; with few, more lanes finish
/// sooner.
int lanes_for(std::int64_t rows, std::int64_t pieces, bool turned) {
  const int wanted = turned || rows > kFewRows ? 4 : 1;
  int lanes = 8;
  while (lanes < 32 && pieces > 1L * lanes * wanted) lanes *= 2;
  return lanes;
}

}  // namespace

Source normalize_source(DType dtype, int lanes, int pieces, bool centred, bool turned) {
  return job_source(
      "normalize", "cuda/kernels/rowwise/norm_kernel.cuh", "NormJob", most_threads(lanes, turned),
      concat("Type::", dtype, ", ", lanes, ", ", pieces, ", ", centred, ", ", turned));
}

bool normalize(const TensorView& x, const TensorView& out, const NormSettings& norm, void* stream) {
  const std::int64_t rows = x.shape[0];
  const std::int64_t features = x.shape[1];
  const int size = size_of(x.dtype);
  const std::int64_t pieces = features * size / 16;
  const Matrix from = matrix_of(x);
  const bool turned = out.strides[1] != 1;
  const Matrix to = turned ? transposed(matrix_of(out)) : matrix_of(out);
  const int lanes = lanes_for(rows, pieces, turned);
  const auto each = ceil_div(pieces, lanes);
  const auto shared = static_cast<int>(turned ? 16 * (pieces | 1) * NormJob::kTurnedRows : 0);
  const Gpu& device = gpu(x.device.index);

  const bool can_turn = size == 2 && each <= kMaxTurnedPieces && shared <= device.shared_bytes &&
                        to.row_stride >= round_up(rows, 8);
  if (rows == 0 || rows >= 1 << 30 || pieces == 0 || each > kMaxPieces || (turned && !can_turn) ||
      !has_whole_pieces(from, features) || !has_aligned_rows(to, turned ? rows : features, 16) ||
      !is_aligned_vector(norm.weight) || !is_aligned_vector(norm.bias)) {
    return false;
  }

  NormJob job{address_of(&x),
              address_of(norm.weight),
              address_of(norm.bias),
              static_cast<char*>(out.data),
              from.row_stride * size,
              to.row_stride * size,
              static_cast<int>(rows),
              static_cast<int>(pieces),
              norm.epsilon};
  const int threads = turned || rows > kFewRows ? most_threads(lanes, turned) : 128;
  const ContextScope scope(device.index);
  std::array<void*, 1> arguments = {&job};
  load_once<normalize_source>(device, x.dtype, lanes, static_cast<int>(each), norm.centred, turned)
      .launch({{static_cast<unsigned>(ceil_div(rows, threads / lanes)), 1, 1}, threads, shared},
              arguments.data(), stream);
  return true;
}

}  // namespace sateen::detail::cuda
