#include "ops/mlp.h"

namespace sateen::detail {
namespace {

/// Null unless the draft is one product of floats, with no batch and no norm.
Product* lone_product(Draft& draft) {
  auto* p =
      !draft.empty && draft.parts.size() == 1 ? std::get_if<Product>(&draft.parts[0]) : nullptr;
  return p != nullptr && !p->conv && !p->quantized && !p->norm && p->batch.empty() ? p : nullptr;
}

bool feeds(const Product& first, const Product& second) {
  const auto layout = [](const Matrix& m) {
    return std::tie(m.data, m.dtype, m.row_stride, m.column_stride);
  };
  return first.outputs.size() == 1 && first.m == second.m && first.n == second.k &&
         layout(first.outputs[0]) == layout(second.a);
}

}  // namespace

std::optional<Draft> draft_mlp(Draft first, Draft second) {
  Product* const up = lone_product(first);
  Product* const down = lone_product(second);
  if (up == nullptr || down == nullptr || !feeds(*up, *down)) return std::nullopt;

  for_each_array(second.parts[0], [&first](Matrix& matrix) {
    if (matrix.value != Matrix::kConstant) matrix.value += static_cast<int>(first.addresses.size());
  });
  Draft draft{"mlp", std::move(first.addresses), {}};
  draft.addresses.insert(draft.addresses.end(), second.addresses.begin(), second.addresses.end());
  draft.parts.emplace_back(Mlp{*down, std::move(*up), down->b});
  return draft;
}

}  // namespace sateen::detail
