#include "cuda/quant/token_pass.h"

#include "core/support.h"
#include "cuda/runtime/layout.h"
#include "sateen/error.h"

namespace sateen::detail::cuda {
namespace {

using kernels::TokenForm;
using kernels::TokenJob;

/// The runs of eight features that a thread holds.
constexpr int kMostHeld = 4;

int lanes_for(std::int64_t features) {
  int lanes = 32;
  while (lanes < TokenJob::kMostLanes && features > 8L * kMostHeld * lanes) lanes *= 2;
  return lanes;
}

/// Tokens of one warp share a block.
int threads_for(int lanes) { return lanes == 32 ? 128 : lanes; }

/// One row for each token, `pitch` elements apart.
Matrix token_rows(const Product& p, std::byte* data, DType dtype, std::int64_t pitch) {
  Matrix rows{data, dtype, p.m > 1 ? pitch : 0, 0, p.batch};
  std::int64_t stride = p.m * pitch;
  for (int axis = p.batch.size() - 1; axis >= 0; stride *= p.batch[axis--])
    rows.batch_strides[axis] = p.batch[axis] > 1 ? stride : 0;
  return rows;
}

}  // namespace

TokenPass::TokenPass(const Product& p, TokenForm form)
    : layout_{p.m * p.batch.product(), p.k},
      form_(form),
      dtype_(form == TokenForm::elements || form == TokenForm::floats ? p.a.dtype : DType::float16),
      size_(form == TokenForm::bytes ? 1 : size_of(dtype_)),
      lanes_(lanes_for(p.k)),
      needed_(p.quantized->has_order || (p.quantized->activations && !p.a.rounding)) {
  if (needed_ && layout_.tokens >= 1L << 31)
    throw ValueError(concat("x has ", layout_.tokens, " tokens, more than a launch can round"));
  const bool whole = !p.quantized->has_order && p.k % 8 == 0 && has_aligned_rows(p.a, p.k, 16);
  source_ = job_source("write_tokens", "cuda/kernels/quant/token_kernel.cuh", "TokenJob",
                       threads_for(lanes_),
                       concat("TokenForm(", static_cast<int>(form_),
                              "), Code::", code_type(p.quantized->token_format()).name,
                              ", Type::", p.a.dtype, ", ", whole ? "true, " : "false, ", lanes_,
                              ", ", std::min<std::int64_t>(ceil_div(p.k, 8L * lanes_), kMostHeld)));
}

std::int64_t TokenPass::bytes() const {
  return needed_ ? round_up(scales_offset() + 4 * layout_.tokens, 256) : 0;
}

Matrix TokenPass::tokens(const Product& p, std::byte* workspace) const {
  if (!needed_ && !p.a.rounding) return p.a;
  Matrix rows = token_rows(p, needed_ ? workspace : p.a.data, dtype_,
                           layout_.pitch() * size_ / size_of(dtype_));
  rows.column_stride = p.k > 1 || form_ == TokenForm::bytes ? 1 : 0;
  if (form_ == TokenForm::bytes)
    rows.rounding = p.a.rounding.value_or(TokenRounding{p.quantized->token_format()});
  return rows;
}

std::optional<Matrix> TokenPass::scales(const Product& p, std::byte* workspace) const {
  if (form_ == TokenForm::elements || (p.a.rounding && p.a.rounding->blocks)) return std::nullopt;
  return token_rows(p, offset_from(needed_ ? workspace : p.a.data, scales_offset()), DType::float32,
                    1);
}

std::string TokenPass::step() const {
  return form_ == TokenForm::elements ? "put the features in order" : "round the tokens";
}

void TokenPass::launch(const Kernel& kernel, const Product& p, const std::byte* order,
                       std::byte* workspace, void* stream) const {
  const int size = size_of(p.a.dtype);
  TokenJob job{.x = reinterpret_cast<const char*>(p.a.data),
               .axes = 1,
               .sizes = {p.m},
               .strides = {p.a.row_stride * size},
               .column_stride = p.a.column_stride * size,
               .order = reinterpret_cast<const int*>(order),
               .tokens = layout_.tokens,
               .columns = p.k,
               .out = reinterpret_cast<char*>(workspace),
               .scales = reinterpret_cast<float*>(workspace + scales_offset()),
               .scale = p.quantized->activation_scale};
  for (int axis = p.batch.size() - 1; axis >= 0; --axis) {
    job.sizes[job.axes] = p.batch[axis];
    job.strides[job.axes++] = p.a.batch_strides[axis] * size;
  }
  const int threads = threads_for(lanes_);
  const std::int64_t blocks = ceil_div(job.tokens, threads / lanes_);
  std::array<void*, 1> arguments = {&job};
  kernel.launch({{static_cast<unsigned>(blocks), 1, 1}, threads, threads / 8}, arguments.data(),
                stream);
}

}  // namespace sateen::detail::cuda
