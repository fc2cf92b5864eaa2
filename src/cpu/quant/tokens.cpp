#include "cpu/quant/tokens.h"

#include <cmath>

namespace sateen::detail::cpu {

TokenBlock::TokenBlock(const Kernels& kernels, const CodeKernels& code_kernels,
                       const Product& problem, const CodeLayout& layout, CodeLoop loop,
                       std::int64_t most_rows, Arena& arena)
    : kernels_(kernels),
      code_kernels_(code_kernels),
      problem_(problem),
      form_(*problem.quantized),
      layout_(layout),
      loop_(loop),
      // An odd number of lines keeps the rows out of each other's sets in L1.
      stride_((ceil_div(layout.depth * token_bytes(loop), kCacheLine) | 1) * kCacheLine / 4),
      values_(arena.take<float>(most_rows * stride_)),
      scales_(arena.take<float>(most_rows)),
      totals_(arena.take<float>(most_rows * form_.groups())),
      unordered_(arena.take<float>(form_.has_order ? layout.depth : 0)),
      spare_(arena.take<float>(is_integer(loop) ? layout.depth : 0)),
      bytes_(arena.take<std::int8_t>(loop == CodeLoop::widened ? layout.depth : 0)) {}

void TokenBlock::read(const Batch& batch, Range rows) {
  if (rows.begin == held_.begin && rows.end == held_.end) return;
  held_ = rows;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const Strided token = batch.at(problem_.a, row / problem_.m).at(row % problem_.m, 0);
    is_integer(loop_) ? keep_as_integers(token, row - rows.begin)
                      : keep_as_floats(token, row - rows.begin);
  }
}

Tokens TokenBlock::from(std::int64_t row) const {
  return {values_ + row * stride_, stride_, scales_ + row, totals_ + row * form_.groups()};
}

const float* TokenBlock::floats_of(const Strided& token, float* spare) const {
  const std::int64_t k = problem_.k;
  if (token.has_float_rows() && k == layout_.depth && !form_.has_order) return token.floats();
  kernels_.load(token, 1, k, {form_.has_order ? unordered_ : spare, 0});
  if (const std::int32_t* order = layout_.order()) {
    for (std::int64_t i = 0; i < k; ++i) spare[i] = unordered_[order[i]];
  }
  std::fill(spare + k, spare + layout_.depth, 0.0F);
  return spare;
}

float TokenBlock::scale_of(const float* token) const {
  return code_kernels_.token_scale(token, layout_.depth, code_type(form_.token_format()).largest,
                                   form_.activation_scale);
}

void TokenBlock::keep_as_floats(const Strided& token, std::int64_t row) const {
  float* const to = values_ + row * stride_;
  const float* floats = floats_of(token, to);
  if (form_.activations) {
    code_kernels_.round_to_floats(form_.token_format(), floats, layout_.depth, scale_of(floats),
                                  to);
  } else if (floats != to) {
    std::copy_n(floats, layout_.depth, to);
  }
  if (form_.has_zero_points && loop_ == CodeLoop::streamed)
    code_kernels_.add_up_floats(to, layout_.groups(), totals_ + row * form_.groups());
}

void TokenBlock::keep_as_integers(const Strided& token, std::int64_t row) const {
  void* const to = values_ + row * stride_;
  auto* const bytes = loop_ == CodeLoop::dot ? static_cast<std::int8_t*>(to) : bytes_;
  const float* floats = floats_of(token, spare_);
  scales_[row] = scale_of(floats);
  if (std::isnan(scales_[row])) {
    std::fill_n(bytes, layout_.depth, 0);
  } else {
    code_kernels_.round_to_bytes(floats, layout_.depth, scales_[row], bytes);
  }
  code_kernels_.add_up_bytes(bytes, layout_.groups(), totals_ + row * form_.groups());
  if (loop_ == CodeLoop::widened)
    code_kernels_.widen_bytes(bytes, layout_.depth, static_cast<std::int16_t*>(to));
}

}  // namespace sateen::detail::cpu
