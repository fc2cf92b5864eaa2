#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/schedule/evaluate.h"

namespace sateen::detail::graph {
namespace {

/// Up to here the keys are one tile, which a length cannot shorten.
constexpr std::int64_t kKeysOfATile = 128;
/// Up to here float32 counts exactly.
constexpr std::int64_t kMostCountedKeys = 1 << 24;

bool is_all_true(Value mask) {
  if (!mask->constant || mask.dtype() != DType::boolean) return false;
  const Array values = evaluate(mask.builder->graph(), unexpanded(mask).id);
  return values.bytes().find('\0') == std::string_view::npos;
}

/// The mask less its terms that hide nothing, which may leave none. It broadcasts to the mask.
std::optional<Value> hiding_terms(Value mask, int depth = 0) {
  constexpr int kMostDepth = 8;
  mask = unexpanded(mask);
  if (is_all_true(mask)) return std::nullopt;
  if (!mask->is(Op::logical_and) || mask->constant || depth == kMostDepth) return mask;
  const std::optional<Value> a = hiding_terms(mask.input(0), depth + 1);
  const std::optional<Value> b = hiding_terms(mask.input(1), depth + 1);
  if (a && b) return apply(Op::logical_and, {*a, *b});
  return a ? a : b;
}

/// For each batch entry, the place after the last key that any query sees.
Value key_lengths(Value mask) {
  mask = reshape(mask, of_rank(mask.shape(), std::max(mask.rank(), 3)));
  Builder& builder = *mask.builder;
  const Dims batch = part(mask.shape(), 0, mask.rank() - 3);
  const Value counts = cast(builder.places(mask.shape(), mask.rank() - 1) + 1, DType::float32);
  const Value last = reduce(where(mask, counts, builder.number(0)), joined(batch, {1, 1, 1}),
                            Combine::max, DType::float32);
  return reshape(cast(last, DType::int32), batch);
}

}  // namespace

Graph simplify_masks(const Graph& graph) {
  Rewriter pass(graph);
  // All blocks of a model have the same mask.
  std::map<Id, std::optional<Value>> simplified;
  return pass.run([&](Id id) -> std::optional<Value> {
    const auto* attention = graph[id].as<op::Attention>();
    if (attention == nullptr || graph[id].inputs.size() != 4 ||
        graph.input(id, 3).dtype != DType::boolean) {
      return std::nullopt;
    }
    const auto [entry, is_new] = simplified.try_emplace(graph[id].inputs[3]);
    if (is_new) entry->second = hiding_terms(pass(entry->first));
    const std::optional<Value> mask = entry->second;
    Node node = pass.copy(id);
    node.inputs.resize(3);
    if (mask) node.inputs.push_back(mask->id);
    const std::int64_t keys = mask && mask->rank() > 0 ? mask->shape().back() : 0;
    // A length would move the causal diagonal.
    if (keys > kKeysOfATile && keys <= kMostCountedKeys && !(*mask)->constant &&
        !attention->causal) {
      node.inputs.push_back(key_lengths(*mask).id);
    }
    return pass.builder.add(std::move(node));
  });
}

}  // namespace sateen::detail::graph
