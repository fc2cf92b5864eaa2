// What every operation is reduced to before a back end sees it: a problem of one of a few kinds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "core/matrix.h"
#include "epilogue/program.h"

namespace sateen::detail {

/// What all kinds share. For each batch entry, a kind computes m by parts * n float32 values, which
/// the program calls its product, and then: outputs = program(product, operands, scalars).
///
/// The arguments have been checked. m, n and every batch size are at least 1. An output may be the
/// very same matrix as an operand, so an element is read before it is written, and written once.
struct ProblemBase {
  Device device;
  std::int64_t m = 0;
  std::int64_t n = 0;
  /// The axes that did not fold into m or n, outermost first.
  Dims batch;
  /// Column j of the product's part p is column p * n + j of what the kind computes.
  int parts = 1;

  Program program;
  /// m by n, of any floating-point type or boolean.
  std::vector<Matrix> operands;
  std::vector<float> scalars;
  /// Matrices without data, whose values are their elements' offsets. A column stride is 0 or 1.
  std::vector<Matrix> indices;
  /// m by n, of any floating-point type; one for each of the program's results. A reduction
  /// combines the values along every axis on which its stride is zero, and is written after all
  /// reads.
  /// A sparse output is "2:4" along n: it gets what `prune` would keep of the values rounded to its
  /// type.
  std::vector<Matrix> outputs;

  /// Asks for the tiles to be visited from the last, because the ends of the inputs were written
  /// last and may still be in the cache. No plan and no result depends on it.
  bool backwards = false;
};

/// A Normalization of each row of a product's a, with the result rounded to a's type.
struct TokenNorm {
  bool centred = false;
  float epsilon = 0;
  /// Whether it is also rounded before the weight.
  bool rounds_first = false;
  /// One row of k.
  std::optional<Matrix> weight = {};
  std::optional<Matrix> bias = {};
};

/// a @ b.T, where k may be 0.
struct Product : ProblemBase {
  std::int64_t k = 0;
  /// m by k. At most one of a and b is sparse; a sparse b has row stride 1 and no batch strides.
  Matrix a;
  /// parts * n by k, of a's type.
  Matrix b;
  /// Whether b is the `matrix` of a Packed that this device's back end made.
  bool packed = false;
  /// Whether float32 inputs may be rounded to tf32.
  bool tf32 = false;
  /// Set if b.data is the storage of a Quantized. Then a is dense, b has row stride 1 and no other,
  /// and k is not 0.
  std::optional<QuantizedForm> quantized;
  /// Only set where Backend::can_normalize.
  std::optional<TokenNorm> norm;
  /// If set, it says what the members above mean.
  std::optional<Convolution> conv;

  static void for_each_input(auto& self, auto visit) {
    visit(self.a);
    visit(self.b);
    if (self.norm && self.norm->weight) visit(*self.norm->weight);
    if (self.norm && self.norm->bias) visit(*self.norm->bias);
  }
};

/// softmax(scale * q @ k.T + mask) @ v, with zeros for a row that sees no key.
///
/// Heads are batch axes, so k and v have stride 0 along the heads of a group. Where that is the
/// longest axis, as in decoding, it is the rows.
struct Attention : ProblemBase {
  /// May be 0. Both it and m are below 2^30.
  std::int64_t keys = 0;
  /// The features of q and k: 1 to kMaxHeadSize, like parts * n.
  std::int64_t depth = 0;
  /// m by depth, keys by depth, and keys by parts * n; all of one type.
  Matrix q;
  Matrix k;
  Matrix v;
  /// m by keys. A boolean one hides a key where it is 0; any other is added.
  std::optional<Matrix> mask;
  /// One int32 for each batch entry, to be clamped to [0, keys]. No later row of k or v, and no
  /// later column of the mask, may affect the result, and those rows must not be read.
  std::optional<Matrix> lengths;
  /// Row i sees only the keys up to i + length - m. It is never set if m is 1.
  bool causal = false;
  /// Finite, and of either sign or zero. Like the scalars, a plan does not depend on it.
  float scale = 1;

  static void for_each_input(auto& self, auto visit) {
    visit(self.q);
    visit(self.k);
    visit(self.v);
    if (self.mask) visit(*self.mask);
    if (self.lengths) visit(*self.lengths);
  }
};

/// Each row of x, less its mean if `centred`, over the root of its mean square plus `epsilon`. The
/// layer's weight and bias are operands of the program.
struct Normalization : ProblemBase {
  /// m by parts * n. It may be the very same matrix as an output.
  Matrix x;
  bool centred = false;
  /// Like the scalars, a plan does not depend on it.
  float epsilon = 0;

  static void for_each_input(auto& self, auto visit) { visit(self.x); }
};

/// The height or the width. Result o covers `size` places of x from o * stride - before, of which
/// at least one exists. Every member is below 2^30.
struct PoolAxis {
  std::int64_t input = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t before = 0;
};

/// Each channel's maximum over a window, or NaN if that holds one. The axes are fixed, and any of
/// their sizes may be 1: batch = {images, result's height}, m = result's width, n = channels.
struct Pooling : ProblemBase {
  static constexpr int kImages = 0;
  static constexpr int kHeight = 1;

  /// Its strides for the height and the rows step through its own rows and columns.
  Matrix x;
  PoolAxis height;
  PoolAxis width;

  static void for_each_input(auto& self, auto visit) { visit(self.x); }
};

/// Two products in a row: first's result @ down.T. Neither has a batch or a norm.
struct Mlp : ProblemBase {
  /// Its one output is the hidden layer, which is rounded to its type but has no memory.
  Product first;
  /// parts * n by first.n.
  Matrix down;

  /// The second product by itself.
  [[nodiscard]] Product second() const {
    Product p;
    static_cast<ProblemBase&>(p) = *this;
    p.k = first.n;
    p.a = first.outputs[0];
    p.b = down;
    return p;
  }

  static void for_each_input(auto& self, auto visit) {
    Product::for_each_input(self.first, visit);
    for (auto& operand : self.first.operands) visit(operand);
    visit(self.down);
  }
};

using Problem = std::variant<Product, Attention, Normalization, Pooling, Mlp>;

inline const ProblemBase& base_of(const Problem& problem) {
  return std::visit([](const ProblemBase& base) -> const ProblemBase& { return base; }, problem);
}
inline ProblemBase& base_of(Problem& problem) {
  return std::visit([](ProblemBase& base) -> ProblemBase& { return base; }, problem);
}

struct TokenShape {
  std::int64_t tokens;
  std::int64_t features;
};

/// The first output as the next product would see it, if it is contiguous: attention's heads lie
/// side by side in a token.
inline TokenShape tokens_written(const ProblemBase& p) {
  const std::int64_t features = std::max(p.n, p.outputs[0].row_stride);
  return {p.batch.product() * p.m * p.n / features, features};
}

/// Visits the inputs, the operands and then the outputs of a Problem, const or not.
void for_each_array(auto& problem, auto visit) {
  std::visit(
      [&visit](auto& kind) {
        kind.for_each_input(kind, visit);
        for (auto& operand : kind.operands) visit(operand);
        for (auto& output : kind.outputs) visit(output);
      },
      problem);
}

}  // namespace sateen::detail
