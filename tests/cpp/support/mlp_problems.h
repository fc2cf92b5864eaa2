// MLPs with 2:4 weights that can be planned and compiled without a GPU.
#pragma once

#include <functional>

#include "ops/mlp.h"
#include "ops/sparse_array.h"
#include "support/problems.h"

namespace sateen::test {

inline SparseTensor fake_sparse(DType dtype, std::int64_t rows, std::int64_t columns,
                                detail::Pattern pattern = {}) {
  const detail::SparseForm form{pattern, rows, columns,
                                static_cast<std::size_t>(rows * columns * 9 / 8)};
  const std::shared_ptr<void> storage(std::shared_ptr<void>(), fake_address());
  return detail::SparseArray::wrap({kGpu, dtype, form, storage}, {rows, columns});
}

struct MlpShape {
  std::int64_t tokens = 12608;
  std::int64_t inputs = 192;
  std::int64_t hidden = 4 * inputs;
  std::int64_t outputs = inputs;
  DType dtype = DType::bfloat16;
  detail::Pattern pattern = {};
};

/// Both layers have a bias. By default the second adds a residual.
inline detail::Mlp mlp_problem(const MlpShape& s, const Epilogue& first = gelu(acc),
                               const std::optional<Epilogue>& second = {}) {
  const auto tokens = [&s](std::int64_t features) { return fake(s.dtype, {s.tokens, features}); };
  const auto layer = [&s](const TensorView& x, const TensorView& out, const Epilogue& epilogue) {
    return detail::draft_linear(x, fake_sparse(s.dtype, out.shape[1], x.shape[1], s.pattern),
                                fake(s.dtype, {out.shape[1]}), out, epilogue);
  };
  const TensorView hidden = tokens(s.hidden);
  const auto draft = detail::draft_mlp(
      layer(tokens(s.inputs), hidden, first),
      layer(hidden, tokens(s.outputs), second.value_or(acc + load(tokens(s.outputs)))));
  return std::get<detail::Mlp>(draft.value().parts[0]);
}

}  // namespace sateen::test
