#include "cuda/quant/handover.h"

#include "core/two_pass.h"
#include "cuda/quant/route.h"
#include "cuda/rowwise/configs.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

/// A product rounds only in its large tiles, which fewer tokens would not fill the card with. Reads
/// past the last block's scales also rely on it.
constexpr int kFewestTokensOfAProduct = 1024;

bool is_dense_rows(const ProblemBase& p, const Matrix& matrix, std::int64_t columns) {
  return p.batch.empty() && size_of(matrix.dtype) == 2 && has_whole_pieces(matrix, columns) &&
         (p.m == 1 || matrix.row_stride == columns);
}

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
  if (needs_two_passes(writer) || p.outputs.size() != 1 || !is_dense_rows(p, p.outputs[0], p.n))
    return std::nullopt;
  if (const auto* norm = std::get_if<Normalization>(&writer)) {
    Normalization rounded = *norm;
    rounded.outputs[0].rounding = rounding;
    if (!rowwise_configs(gpu, rounded).empty()) return rounding;
  }
  // A tile does not see a whole token, and int8 has no bits to spare for the coarse scales of
  // blocks.
  if (rounding.format != QuantizedFormat::fp8) return std::nullopt;
  rounding.blocks = rounding.scale == 0;
  if (const auto* product = std::get_if<Product>(&writer);
      product != nullptr && product->quantized && !keeps_floats && p.m >= kFewestTokensOfAProduct &&
      p.n % kernels::TokenLayout::kBlock == 0) {
    Product rounded = *product;
    rounded.outputs[0].rounding = rounding;
    if (!cell_schedules(gpu, rounded).empty()) return rounding;
  }
  return std::nullopt;
}

}  // namespace sateen::detail::cuda
