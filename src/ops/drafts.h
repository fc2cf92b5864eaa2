// Each operation as far as its problems: the arguments are checked, lowered and folded. `Prepared`
// plans and runs the result, and `explain` describes it.
#pragma once

#include <array>
#include <optional>

#include "ops/call.h"
#include "sateen/attention.h"
#include "sateen/conv.h"
#include "sateen/weight.h"

namespace sateen::detail {

using OptionalView = std::optional<TensorView>;

Draft draft_linear(const TensorView& x, const Weight& weight, const OptionalView& bias,
                   const Outputs& out, const Epilogue& epilogue);
Draft draft_linear(const SparseTensor& x, const Weight& weight, const OptionalView& bias,
                   const Outputs& out, const Epilogue& epilogue);
Draft draft_matmul(const TensorView& a, const TensorView& b, const Outputs& out,
                   const Epilogue& epilogue);

Draft draft_conv(const TensorView& x, const Weight& weight, const OptionalView& bias,
                 const Outputs& out, const Conv1d& conv, const Epilogue& epilogue);
Draft draft_conv(const TensorView& x, const Weight& weight, const OptionalView& bias,
                 const Outputs& out, const Conv2d& conv, const Epilogue& epilogue);
Draft draft_conv(const TensorView& x, const Weight& weight, const OptionalView& bias,
                 const Outputs& out, const ConvTranspose2d& conv, const Epilogue& epilogue);

/// The inputs are q, k, v, the mask and the key lengths.
Draft draft_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                      const Outputs& out, const AttentionParameters& parameters,
                      const Epilogue& epilogue);

struct Norm {
  /// layer_norm, or else rms_norm.
  bool centred = false;
  double eps = 0;
};
Draft draft_norm(const TensorView& x, const OptionalView& weight, const OptionalView& bias,
                 const Outputs& out, Norm norm, const Epilogue& epilogue);

/// Each pair is height, then width. The padding is at most half the size.
struct PoolWindow {
  std::array<std::int64_t, 2> size;
  std::array<std::int64_t, 2> stride;
  std::array<std::int64_t, 2> padding;
};
/// x and out are [images, channels, height, width]. It is not public: models reach it.
Draft draft_max_pool2d(const TensorView& x, const Outputs& out, const PoolWindow& window,
                       const Epilogue& epilogue);
Dims max_pool2d_shape(const Dims& x, const PoolWindow& window);

}  // namespace sateen::detail
