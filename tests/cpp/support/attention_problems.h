// Attention that can be planned and compiled for a GPU that is not there.
#pragma once

#include <optional>

#include "support/problems.h"

namespace sateen::test {

struct AttentionShape {
  std::int64_t batch = 2;
  std::int64_t heads = 8;
  std::int64_t key_heads = 8;
  std::int64_t queries = 1;
  std::int64_t keys = 1;
  std::int64_t features = 64;
  DType dtype = DType::bfloat16;
  /// The type of a mask that all heads share.
  std::optional<DType> mask = {};
  bool causal = false;
  bool lengths = false;
};

inline detail::Attention attention_problem(const AttentionShape& s, const Epilogue& epilogue = {}) {
  const Dims queries = {s.batch, s.heads, s.queries, s.features};
  const Dims keys = {s.batch, s.key_heads, s.keys, s.features};
  AttentionParameters parameters{.causal = s.causal};
  if (s.mask) parameters.mask = fake(*s.mask, {s.batch, 1, s.queries, s.keys});
  if (s.lengths) parameters.key_lengths = fake(DType::int32, {s.batch});
  return std::get<detail::Attention>(
      detail::draft_attention(fake(s.dtype, queries), fake(s.dtype, keys), fake(s.dtype, keys),
                              fake(s.dtype, queries), parameters, epilogue)
          .parts[0]);
}

}  // namespace sateen::test
