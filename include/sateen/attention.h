// Scaled dot-product attention. The scores never reach main memory.
#pragma once

#include <optional>

#include "sateen/options.h"
#include "sateen/tensor.h"

namespace sateen {

/// The most features that a head may have.
inline constexpr int kMaxHeadSize = 256;

/// Which keys a query sees, and how their scores are scaled. All that are given apply together.
struct AttentionParameters {
  /// Broadcasts to [..., heads, queries, keys]. A boolean one hides the keys where it is false; one
  /// of any floating-point type is added to the scaled scores.
  std::optional<TensorView> mask = {};
  /// The last query sees the last valid key, and each earlier query one key fewer.
  bool causal = false;
  /// int32, on the arrays' device; broadcasts to the axes before the heads. Only that many keys are
  /// valid, and later ones are never read. A length is clamped to between 0 and the keys.
  std::optional<TensorView> key_lengths = {};
  /// Multiplies q @ k.T; by default 1 / sqrt(features). It must be finite.
  std::optional<double> scale = {};
};

/// out = epilogue(softmax(scale * q @ k.T + mask) @ v), for q [..., heads, queries, features],
/// k [..., key heads, keys, features] and v [..., key heads, keys, value features].
///
/// The leading axes broadcast. The key heads divide the heads, and head h uses key head
/// h / (heads / key heads). A query that sees no key gives zeros. q, k and v share one
/// floating-point type and may have any strides; the rest is as for `linear`.
SATEEN_API void attention(const TensorView& q, const TensorView& k, const TensorView& v,
                          Outputs out, const AttentionParameters& parameters = {},
                          const Options& options = {});

/// Checks the same arguments and says how `attention` would run, without running or compiling.
SATEEN_API Explanation explain_attention(const TensorView& q, const TensorView& k,
                                         const TensorView& v, Outputs out,
                                         const AttentionParameters& parameters = {},
                                         const Options& options = {});

/// [..., heads, queries, value features]. Throws ValueError if the shapes do not fit.
SATEEN_API Dims attention_shape(const Dims& q, const Dims& k, const Dims& v);

}  // namespace sateen
