#include "sateen/attention.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/drafts.h"
#include "ops/fold.h"
#include "ops/prepared.h"

namespace sateen {
namespace detail {
namespace {

constexpr std::string_view kAttention = "attention";
// Kernels count tokens in 32 bits, with room for a step past the end.
constexpr std::int64_t kMaxTokens = (1 << 30) - 1;

enum AttentionInput : std::uint8_t { kQ, kK, kV, kMask, kLengths, kAttentionInputs };

// The last three axes.
std::int64_t heads_of(const Dims& shape) { return shape[shape.size() - 3]; }
std::int64_t tokens_of(const Dims& shape) { return shape[shape.size() - 2]; }
Dims leading(const Dims& shape) { return {shape.begin(), shape.end() - 3}; }

void check_mask(const TensorView& mask, const TensorView& q, const Dims& scores) {
  check_floating_or_boolean(kAttention, "mask", mask);
  check_same_device(kAttention, "mask", mask.device, "q", q.device);
  if (!broadcasts_to(mask.shape, scores)) {
    refuse(kAttention, "mask has shape ", mask.shape, ", which does not broadcast to the scores' ",
           scores,
           ", [..., heads, queries, keys]; counted from the last, each axis must match or be 1");
  }
}

void check_lengths(const TensorView& lengths, const TensorView& q, const Dims& batch) {
  if (lengths.dtype != DType::int32) {
    refuse<TypeError>(kAttention, "key_lengths is ", lengths.dtype, "; convert it to int32");
  }
  check_view(kAttention, "key_lengths", lengths);
  check_same_device(kAttention, "key_lengths", lengths.device, "q", q.device);
  if (!broadcasts_to(lengths.shape, batch)) {
    refuse(kAttention, "key_lengths has shape ", lengths.shape,
           "; it needs one length for each batch entry, so it must broadcast to ", batch,
           ", the axes before the heads");
  }
}

float checked_scale(std::optional<double> given, std::int64_t depth) {
  const double scale = given.value_or(1 / std::sqrt(static_cast<double>(depth)));
  if (!(std::abs(scale) <= element_type(DType::float32).largest)) {
    refuse(kAttention, "scale is ", scale, "; it must be finite in float32");
  }
  return static_cast<float>(scale);
}

/// The heads become two axes: the key heads, and the heads of a group.
Dims with_groups(const Dims& values, std::int64_t of_key_heads, std::int64_t of_group) {
  Dims split = leading(values);
  for (const std::int64_t value : {of_key_heads, of_group, tokens_of(values), values.back()}) {
    split.push_back(value);
  }
  return split;
}

/// Along the result's axes, with groups. A matrix's own last axis is no axis of the result.
std::vector<Dims> attention_strides(const Call& call, const TensorView& q, const TensorView& k,
                                    const TensorView& v, const AttentionParameters& parameters,
                                    std::int64_t group) {
  const Dims& shape = call.epilogue().shape;
  const auto of_rows = [&](const TensorView& view) {
    Dims strides = broadcast_strides(view, shape);
    strides.back() = 0;
    return strides;
  };
  Dims lengths = broadcast_strides(parameters.key_lengths.value_or(TensorView()), leading(shape));
  for (int axis = 0; axis < 3; ++axis) lengths.push_back(0);
  // The rows share the three arrays after the first.
  std::vector<Dims> strides = {of_rows(q), of_rows(k), of_rows(v), lengths,
                               of_rows(parameters.mask.value_or(TensorView()))};
  call.append_strides(strides);
  for (std::size_t array = 0; array < strides.size(); ++array) {
    Dims& each = strides[array];
    const bool has_key_heads = array == kK || array == kV;
    if (has_key_heads) each[each.size() - 2] = 0;
    each = has_key_heads ? with_groups(each, heads_of(each), 0)
                         : with_groups(each, heads_of(each) * group, heads_of(each));
  }
  return strides;
}

}  // namespace

Draft draft_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                      const Outputs& out, const AttentionParameters& parameters,
                      const Epilogue& epilogue) {
  const auto& [mask, causal, lengths, scale] = parameters;
  for (const auto& [name, view] : {std::pair{"q", &q}, {"k", &k}, {"v", &v}}) {
    check_floating(kAttention, name, *view);
    check_same_device(kAttention, name, view->device, "q", q.device);
    check_same_type(kAttention, name, view->dtype, "q", q.dtype);
  }
  const Dims shape = attention_shape(q.shape, k.shape, v.shape);
  Attention p;
  p.keys = tokens_of(k.shape);
  p.depth = q.shape.back();
  p.scale = checked_scale(scale, p.depth);
  Dims scores = shape;
  scores.back() = p.keys;
  if (mask) check_mask(*mask, q, scores);
  if (lengths) check_lengths(*lengths, q, leading(shape));
  Call call(kAttention, q.device, shape,
            {{"q", &q}, {"k", &k}, {"v", &v}, {"mask", mask}, {"key_lengths", lengths}}, out,
            epilogue);
  if (call.empty()) return call.empty_draft();

  // A lone query is the last, and sees every key.
  p.causal = causal && tokens_of(shape) > 1;
  const std::int64_t group = heads_of(shape) / heads_of(k.shape);
  const Dims grouped = with_groups(call.epilogue().shape, heads_of(k.shape), group);
  // Rows that merged could outnumber what kernels count.
  const bool fixed_rows = p.causal || shape.product() / shape.back() > kMaxTokens;
  const Axes axes(
      grouped, attention_strides(call, q, k, v, parameters, group),
      {.shared_by_rows = 3, .fixed_rows = fixed_rows ? grouped.size() - 2 : Axes::kNoAxis});
  axes.finish(p, call, kAttentionInputs);

  const auto matrix = [&](std::size_t array, const TensorView& view, int value) {
    Matrix made = axes.matrix(array, view, value);
    const Dims own = broadcast_strides(view, shape);
    made.column_stride = own.back();
    if (value == kK || value == kV) made.row_stride = tokens_of(own);
    return made;
  };
  p.q = matrix(0, q, kQ);
  p.k = matrix(1, k, kK);
  p.v = matrix(2, v, kV);
  if (lengths) p.lengths = axes.matrix(3, *lengths, kLengths);
  if (mask) p.mask = matrix(4, *mask, kMask);
  return call.draft(std::move(p));
}

}  // namespace detail

Dims attention_shape(const Dims& q, const Dims& k, const Dims& v) {
  using detail::heads_of;
  using detail::tokens_of;
  const auto refuse_shapes = [&](const auto&... rule) {
    detail::refuse(detail::kAttention, "q has shape ", q, ", k ", k, " and v ", v, "; ", rule...);
  };
  const auto [least, most] = std::minmax({q.size(), k.size(), v.size()});
  if (least < 3) {
    refuse_shapes("each must have at least three axes, [..., heads, tokens, features]");
  }
  if (most == kMaxRank) refuse_shapes("each may have at most ", kMaxRank - 1, " axes");
  if (q.back() != k.back()) {
    refuse_shapes("q has ", q.back(), " features and k ", k.back(), ", and they must match");
  }
  if (q.back() < 1 || std::max(q.back(), v.back()) > kMaxHeadSize) {
    refuse_shapes("a head must have 1 to ", kMaxHeadSize, " features");
  }
  if (heads_of(k) != heads_of(v) || tokens_of(k) != tokens_of(v)) {
    refuse_shapes("k and v must have the same number of heads and of tokens");
  }
  if (heads_of(q) != 0 && (heads_of(k) <= 0 || heads_of(q) % heads_of(k) != 0)) {
    refuse_shapes("the ", heads_of(k), " heads of k and v must divide the ", heads_of(q), " of q");
  }
  if (std::max(tokens_of(q), tokens_of(k)) > detail::kMaxTokens) {
    refuse_shapes("there may be at most ", detail::kMaxTokens, " tokens");
  }
  auto shape = detail::broadcast_shapes(detail::leading(q), detail::leading(k));
  if (shape) shape = detail::broadcast_shapes(*shape, detail::leading(v));
  if (!shape) {
    refuse_shapes("the axes before the heads must broadcast: they must match or be 1");
  }
  for (const std::int64_t size : {heads_of(q), tokens_of(q), v.back()}) shape->push_back(size);
  return *shape;
}

void attention(const TensorView& q, const TensorView& k, const TensorView& v, Outputs out,
               const AttentionParameters& parameters, const Options& options) {
  detail::run(detail::draft_attention(q, k, v, out, parameters, options.epilogue), options);
}

Explanation explain_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                              Outputs out, const AttentionParameters& parameters,
                              const Options& options) {
  return detail::explain(detail::draft_attention(q, k, v, out, parameters, options.epilogue),
                         options);
}

}  // namespace sateen
