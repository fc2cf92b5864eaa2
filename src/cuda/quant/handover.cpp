#include "cuda/quant/handover.h"

#include "core/two_pass.h"
#include "cuda/attention/schedule.h"
#include "cuda/quant/route.h"
#include "cuda/rowwise/configs.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

/// Blocks are rounded only by large tiles or pairs of heads, which fewer tokens would not fill the
/// card with. Reads past the last block's scales also rely on it.
constexpr int kFewestTokensInBlocks = 1024;

bool is_dense_rows(const ProblemBase& p, const Matrix& matrix, std::int64_t columns) {
  return p.batch.empty() && size_of(matrix.dtype) == 2 && has_whole_pieces(matrix, columns) &&
         (p.m == 1 || matrix.row_stride == columns);
}

/// Whether the batch runs over heads that fill each token, and then over sequences with no gap.
bool has_heads_side_by_side(const Attention& p) {
  const Matrix& result = p.outputs[0];
  std::int64_t stride = p.n;
  for (int axis = p.batch.size() - 1; axis >= 0; stride *= p.batch[axis--]) {
    if (stride == result.row_stride) stride *= p.m;
    if (p.batch[axis] > 1 && result.batch_strides[axis] != stride) return false;
  }
  if (stride == result.row_stride) stride *= p.m;
  // The kernel finds its place with 32 bits.
  return p.m > 1 && stride == p.batch.product() * p.m * p.n && stride < 1L << 31 &&
         has_whole_pieces(result, p.n);
}

bool can_round_blocks(const Gpu& gpu, const Product& p) {
  return p.quantized && is_dense_rows(p, p.outputs[0], p.n) && !cell_schedules(gpu, p).empty();
}

bool can_round_blocks(const Gpu& gpu, const Attention& p) {
  std::vector<AttentionSchedule> schedules;
  if (p.n % 64 == 0 && size_of(p.outputs[0].dtype) == 2 && has_heads_side_by_side(p))
    add_wgmma_schedules(gpu, p, schedules);
  return !schedules.empty();
}

bool can_round_blocks(const Gpu& /*gpu*/, const ProblemBase& /*other*/) { return false; }

}  // namespace

std::optional<TokenRounding> rounding_for(const Gpu& gpu, const Product& reader) {
  const auto& form = reader.quantized;
  if (!form || !multiplies_bytes(gpu, *form) || form->has_order || reader.k % 16 != 0 ||
      !is_dense_rows(reader, reader.a, reader.k) || cell_schedules(gpu, reader).empty())
    return std::nullopt;
  return TokenRounding{form->token_format(), false, form->activation_scale};
}

std::optional<TokenRounding> rounding_by(const Gpu& gpu, const Problem& writer,
                                         TokenRounding rounding, bool keeps_floats) {
  const ProblemBase& p = base_of(writer);
  if (needs_two_passes(writer) || p.outputs.size() != 1) return std::nullopt;
  Problem rounded = writer;
  base_of(rounded).outputs[0].rounding = rounding;
  if (const auto* norm = std::get_if<Normalization>(&rounded);
      norm != nullptr && is_dense_rows(p, p.outputs[0], p.n) &&
      !rowwise_configs(gpu, *norm).empty())
    return rounding;

  // A tile does not see a whole token, and int8 has no bits to spare for the coarse scales of
  // blocks.
  const TokenShape shape = tokens_written(p);
  if (rounding.format != QuantizedFormat::fp8 || keeps_floats ||
      shape.tokens < kFewestTokensInBlocks || shape.features % kernels::TokenLayout::kBlock != 0)
    return std::nullopt;
  rounding.blocks = rounding.scale == 0;
  base_of(rounded).outputs[0].rounding = rounding;
  const bool can =
      std::visit([&](const auto& kind) { return can_round_blocks(gpu, kind); }, rounded);
  return can ? std::optional(rounding) : std::nullopt;
}

}  // namespace sateen::detail::cuda
