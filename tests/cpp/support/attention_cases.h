// Attention by its definition in float64, and the cases that every kernel must pass.
#pragma once

#include <limits>
#include <optional>

#include "support/cases.h"

namespace sateen::test {

struct AttentionSpec {
  enum class Layout : std::uint8_t {
    contiguous,
    /// [batch, tokens, heads, features] in memory, as around a projection.
    token_major,
    /// Contiguous inputs, and an output whose tokens are adjacent.
    feature_major_out,
    /// Any order, with gaps and negative and zero strides; the mask too.
    scattered,
  };
  enum class Mask : std::uint8_t {
    none,
    /// Each of these hides some keys, all keys of some rows, and the first half of others.
    boolean,
    minus_infinity,
    /// With the type's lowest number, which hides nothing in a row that has no other.
    lowest,
    /// Normal values.
    bias,
  };
  enum class Values : std::uint8_t {
    normal,
    /// q and k are integers, so with a scale that is a power of two the scores are exact.
    integers,
    /// One NaN in q, one in k and one in v, each in another key head. It needs three.
    some_nan,
  };

  DType dtype = DType::float32;
  std::int64_t batch = 1;
  std::int64_t key_heads = 1;
  /// Heads for each key head.
  std::int64_t group = 1;
  std::int64_t queries = 1;
  std::int64_t keys = 1;
  std::int64_t depth = 64;
  /// 0 stands for `depth`.
  std::int64_t features = 0;
  Layout layout = Layout::contiguous;
  Mask mask = Mask::none;
  /// Of an additive mask; by default `dtype`.
  std::optional<DType> mask_dtype = {};
  /// Bit a is set if the mask has size 1 along axis a of [batch, heads, queries, keys].
  unsigned mask_broadcast = 0;
  bool causal = false;
  /// None, or one for each batch entry. Beyond each, k, v and an additive mask hold NaN.
  std::vector<std::int32_t> lengths = {};
  std::optional<double> scale = {};
  Values values = Values::normal;
  Ending ending = Ending::plain;
};

inline std::string describe(const AttentionSpec& s) {
  const auto number = [](auto choice) { return static_cast<int>(choice); };
  return detail::concat(
      s.dtype, " batch ", s.batch, ", ", s.key_heads, "x", s.group, " heads, ", s.queries,
      " queries, ", s.keys, " keys, ", s.depth, " and ", s.features, " features, layout ",
      number(s.layout), ", mask ", number(s.mask), " of ", s.mask_dtype.value_or(s.dtype),
      " broadcast ", s.mask_broadcast, s.causal ? ", causal" : "", ", lengths ",
      ::testing::PrintToString(s.lengths), ", scale ", ::testing::PrintToString(s.scale),
      ", values ", number(s.values), ", ending ", number(s.ending));
}

/// Makes one spec's arrays and reference.
class AttentionMaker {
 public:
  using Layout = AttentionSpec::Layout;
  using Mask = AttentionSpec::Mask;
  using Values = AttentionSpec::Values;

  AttentionMaker(Random& random, const AttentionSpec& spec, bool rounds_weights)
      : random_(random),
        s_(spec),
        rounds_weights_(rounds_weights),
        heads_(spec.key_heads * spec.group),
        features_(spec.features > 0 ? spec.features : spec.depth),
        scale_(static_cast<float>(spec.scale.value_or(1 / std::sqrt(spec.depth)))) {}

  Case make() && {
    q_ = add_input({s_.batch, heads_, s_.queries, s_.depth}, 0);
    k_ = add_input({s_.batch, s_.key_heads, s_.keys, s_.depth}, 1);
    v_ = add_input({s_.batch, s_.key_heads, s_.keys, features_}, 2);
    std::optional<std::size_t> mask;
    std::optional<std::size_t> lengths;
    if (s_.mask != Mask::none) mask = add_mask();
    if (!s_.lengths.empty()) {
      lengths = case_.add({random_, DType::int32, {s_.batch}, strides({s_.batch}, false)});
      case_.arrays.back().assign([this](std::int64_t i) { return s_.lengths[i]; });
    }
    for (std::int64_t row = 0; row < s_.batch * heads_ * s_.queries; ++row) expect_row(row);

    const auto epilogue = add_ending(
        random_, case_, s_.ending, {s_.batch, heads_, s_.queries, features_}, s_.dtype,
        [this](const Dims& shape) {
          return s_.layout == Layout::feature_major_out ? dense_strides(shape, {1, 3, 0, 2})
                                                        : strides(shape, false);
        });
    case_.draft = [mask, lengths, epilogue, causal = s_.causal, scale = s_.scale](Views views) {
      AttentionParameters parameters{.causal = causal, .scale = scale};
      if (mask) parameters.mask = views[*mask];
      if (lengths) parameters.key_lengths = views[*lengths];
      return detail::draft_attention(views[0], views[1], views[2], views.back(), parameters,
                                     epilogue(views));
    };
    return std::move(case_);
  }

 private:
  Dims strides(const Dims& shape, bool may_broadcast) {
    if (s_.layout == Layout::scattered) return random_strides(random_, shape, may_broadcast);
    const bool swapped = s_.layout == Layout::token_major && shape.size() == 4;
    return dense_strides(shape, swapped ? Dims{0, 2, 1, 3} : Dims{});
  }

  [[nodiscard]] std::int64_t length(std::int64_t entry) const {
    return s_.lengths.empty() ? s_.keys : std::clamp<std::int64_t>(s_.lengths[entry], 0, s_.keys);
  }

  /// The first key that no entry reads from the memory of this one.
  [[nodiscard]] std::int64_t first_unread(std::int64_t entry, bool shared) const {
    std::int64_t first = length(entry);
    for (std::int64_t other = 0; shared && other < s_.batch; ++other) {
      first = std::max(first, length(other));
    }
    return first;
  }

  /// `input` is 0, 1 or 2 for q, k or v.
  std::vector<double> add_input(const Dims& shape, int input) {
    const Dims steps = strides(shape, s_.values != Values::some_nan);
    if (input == 2) equal_values_ = steps[2] == 0;
    const Array array(random_, s_.dtype, shape, steps);
    if (s_.values != Values::integers || input == 2) fill_normal(random_, array);
    std::vector<double> values = array.values();
    const std::int64_t head = shape[2] * shape[3];
    if (s_.values == Values::some_nan) values[input * head + head / 3] = kNaN;
    for (std::int64_t i = 0; input > 0 && steps[2] != 0 && i < shape.product(); ++i) {
      if (i % head / shape[3] >= first_unread(i / head / shape[1], steps[0] == 0)) values[i] = kNaN;
    }
    array.assign([&values](std::int64_t i) { return values[i]; });
    case_.add(array);
    return values;
  }

  std::size_t add_mask() {
    mask_shape_ = {s_.batch, heads_, s_.queries, s_.keys};
    for (int axis = 0; axis < 4; ++axis) {
      if ((s_.mask_broadcast >> axis & 1) != 0) mask_shape_[axis] = 1;
    }
    const DType dtype =
        s_.mask == Mask::boolean ? DType::boolean : s_.mask_dtype.value_or(s_.dtype);
    const Dims steps = s_.layout == Layout::scattered ? random_strides(random_, mask_shape_, false)
                                                      : dense_strides(mask_shape_);
    const Array array(random_, dtype, mask_shape_, steps);
    const std::int64_t columns = mask_shape_[3];
    const double hiding =
        s_.mask == Mask::lowest ? -detail::element_type(dtype).largest : -kInfinity;
    std::normal_distribution<double> normal;
    array.assign([&](std::int64_t i) -> double {
      const std::int64_t row = i / columns;
      const bool hidden =
          random_() % 4 == 0 || row % 7 == 3 || (row % 7 == 5 && i % columns < columns / 2);
      if (s_.mask == Mask::boolean) return hidden ? 0 : 1;
      const std::int64_t entry = row / (mask_shape_[1] * mask_shape_[2]);
      if (columns > 1 && i % columns >= first_unread(entry, mask_shape_[0] == 1)) return kNaN;
      return hidden && s_.mask != Mask::bias ? hiding : normal(random_);
    });
    mask_ = array.values();
    return case_.add(array);
  }

  /// A key's score, and how far off it may be.
  [[nodiscard]] std::pair<double, double> score(std::int64_t row, std::int64_t key,
                                                const double* k) const {
    double sum = 0;
    double size = 0;
    for (std::int64_t i = 0; i < s_.depth; ++i) {
      sum += q_[row * s_.depth + i] * k[i];
      size += std::abs(q_[row * s_.depth + i] * k[i]);
    }
    const double error =
        s_.values == Values::integers ? 0 : 2 * kFloatEpsilon * std::abs(scale_) * size;
    if (s_.mask == Mask::none) return {sum * scale_, error};
    const Dims at = {row / s_.queries / heads_, row / s_.queries % heads_, row % s_.queries, key};
    std::int64_t i = 0;
    for (int axis = 0; axis < 4; ++axis) i = i * mask_shape_[axis] + at[axis] % mask_shape_[axis];
    if (s_.mask == Mask::boolean) return {mask_[i] != 0 ? sum * scale_ : -kInfinity, error};
    // Such a mask swallows the product whole, in float64 too.
    if (std::abs(mask_[i]) > 1e30) return {sum * scale_ + mask_[i], 0};
    return {sum * scale_ + mask_[i], error + 2 * kFloatEpsilon * std::abs(mask_[i])};
  }

  void expect_row(std::int64_t row) {
    const std::int64_t valid = length(row / s_.queries / heads_);
    const std::int64_t seen = s_.causal ? row % s_.queries + 1 + valid - s_.queries : valid;
    const std::int64_t first_key = row / s_.queries / s_.group * s_.keys;
    std::vector<std::pair<double, double>> scores;
    double largest = std::numeric_limits<double>::lowest();
    for (std::int64_t key = 0; key < seen; ++key) {
      scores.push_back(score(row, key, &k_[(first_key + key) * s_.depth]));
      largest = std::max(largest, scores.back().first);
    }
    // A score's error is its weight's relative one. So are those of the exponential and the sums.
    const detail::ElementType& type = detail::element_type(s_.dtype);
    // Equal terms all round the same way, and others like a random walk.
    const double summing = std::max(std::sqrt(s_.keys) / 2, equal_values_ ? s_.keys / 8.0 : 0);
    const double noise = kFloatEpsilon * (4 + summing) + (rounds_weights_ ? type.epsilon / 2 : 0);
    const double least = rounds_weights_ ? type.smallest : 0;
    std::vector<double> sums(features_);
    std::vector<double> errors(features_);
    double total = 0;
    double total_error = 0;
    for (std::int64_t key = 0; key < seen; ++key) {
      const double weight = std::exp(scores[key].first - largest);
      const double error = weight > 0 ? weight * (scores[key].second + noise) + least : 0;
      total += weight;
      total_error += error;
      const double* v = &v_[(first_key + key) * features_];
      for (std::int64_t i = 0; i < features_; ++i) {
        sums[i] += weight * v[i];
        errors[i] += error * std::abs(v[i]);
      }
    }
    for (std::int64_t i = 0; i < features_; ++i) {
      case_.expected.push_back(total == 0 ? 0 : sums[i] / total);
      case_.allowed.push_back(
          total == 0 ? 0 : (errors[i] + total_error * std::abs(sums[i]) / total) / total);
    }
  }

  Random& random_;
  const AttentionSpec& s_;
  bool rounds_weights_;
  std::int64_t heads_;
  std::int64_t features_;
  double scale_;
  Case case_;
  std::vector<double> q_;
  std::vector<double> k_;
  std::vector<double> v_;
  std::vector<double> mask_;
  Dims mask_shape_;
  /// Whether v is broadcast along the keys.
  bool equal_values_ = false;
};

/// `rounds_weights` allows for a kernel that rounds the softmax to the inputs' type.
inline Case make_case(Random& random, const AttentionSpec& spec, bool rounds_weights = false) {
  return AttentionMaker(random, spec, rounds_weights).make();
}

/// The edges of the contract, and the shapes of real models.
inline std::vector<AttentionSpec> attention_specs(DType dtype) {
  using Layout = AttentionSpec::Layout;
  using Mask = AttentionSpec::Mask;
  using Values = AttentionSpec::Values;
  constexpr std::int32_t kMost = std::numeric_limits<std::int32_t>::max();
  std::vector<AttentionSpec> specs = {
      {.key_heads = 2, .queries = 197, .keys = 197, .layout = Layout::token_major},
      {.batch = 3,
       .key_heads = 3,
       .queries = 49,
       .keys = 49,
       .depth = 32,
       .mask = Mask::bias,
       .mask_broadcast = 0b0001},
      {.batch = 2,
       .key_heads = 2,
       .queries = 40,
       .keys = 128,
       .mask = Mask::boolean,
       .mask_broadcast = 0b0110},
      {.key_heads = 2, .queries = 72, .keys = 72, .layout = Layout::feature_major_out},
      {.queries = 1, .keys = 1, .depth = 1},
      {.queries = 9, .keys = 300, .depth = 256, .ending = Ending::residual},
      {.queries = 20, .keys = 33, .depth = 8, .features = 200},
      {.key_heads = 2, .queries = 20, .keys = 33, .ending = Ending::halves},
      // No keys, and rows that see none.
      {.key_heads = 2, .queries = 7, .keys = 0, .ending = Ending::residual},
      {.queries = 150, .keys = 20, .causal = true},
      {.queries = 30, .keys = 600, .mask = Mask::boolean},
      {.queries = 30, .keys = 600, .mask = Mask::minus_infinity},
      {.queries = 30, .keys = 600, .mask = Mask::lowest},
      {.queries = 30,
       .keys = 70,
       .mask = Mask::lowest,
       .mask_dtype = DType::float32,
       .causal = true},
      {.queries = 30, .keys = 70, .mask = Mask::boolean, .mask_broadcast = 0b1000},
      // Causal over several blocks, with more queries than valid keys and with fewer.
      {.group = 2, .queries = 530, .keys = 530, .depth = 16, .causal = true},
      {.batch = 2, .queries = 70, .keys = 1100, .depth = 32, .causal = true, .lengths = {1030, 50}},
      {.batch = 6,
       .queries = 20,
       .keys = 140,
       .mask = Mask::bias,
       .lengths = {0, 1, 129, -5, 141, kMost}},
      // Decoding.
      {.key_heads = 3, .group = 3, .keys = 700, .causal = true},
      {.batch = 3, .key_heads = 2, .group = 4, .keys = 2100, .depth = 128, .lengths = {2049, 0, 3}},
      {.key_heads = 2, .group = 8, .keys = 1500, .mask = Mask::minus_infinity},
      {.group = 2, .queries = 3, .keys = 4100, .causal = true, .lengths = {4097}},
      // Scales, and scores whose exponentials overflow.
      {.queries = 20, .keys = 600, .scale = 16},
      {.queries = 20, .keys = 600, .mask = Mask::boolean, .scale = -0.5},
      {.queries = 20, .keys = 70, .mask = Mask::minus_infinity, .causal = true, .scale = 0},
      {.queries = 20, .keys = 600, .scale = 0x1p100, .values = Values::integers},
      {.queries = 20, .keys = 70, .causal = true, .scale = -0x1p20, .values = Values::integers},
      {.key_heads = 3, .queries = 20, .keys = 1100, .values = Values::some_nan},
      {.key_heads = 3, .keys = 1100, .values = Values::some_nan},
  };
  for (AttentionSpec& spec : specs) spec.dtype = dtype;
  return specs;
}

/// Small, and any combination of all the settings.
inline AttentionSpec random_attention_spec(Random& random) {
  using Layout = AttentionSpec::Layout;
  const auto upto = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random() % most) + 1;
  };
  const auto head_size = [&] { return pick(random, {upto(20), 8 * upto(10), upto(kMaxHeadSize)}); };
  AttentionSpec s;
  s.dtype = any_float(random);
  s.batch = upto(3);
  s.key_heads = upto(2);
  s.group = pick(random, {1, 1, 2, 3});
  s.queries = pick(random, {upto(2), upto(14), upto(40)});
  s.keys = pick(random, {upto(20), upto(80), upto(s.queries > 4 ? 150 : 1200)}) - 1;
  s.depth = head_size();
  s.features = pick(random, {s.depth, head_size()});
  s.layout = pick(random, {Layout::contiguous, Layout::token_major, Layout::feature_major_out,
                           Layout::scattered, Layout::scattered});
  s.mask = static_cast<AttentionSpec::Mask>(random() % 5);
  s.mask_dtype = any_float(random);
  s.mask_broadcast = random() % pick(random, {1, 8, 16});
  s.causal = random() % 3 == 0;
  for (std::int64_t i = random() % 2 * s.batch; i > 0; --i) {
    s.lengths.push_back(static_cast<std::int32_t>(upto(s.keys + 4) - 2));
  }
  if (random() % 3 == 0) s.scale = pick(random, {-0.25, 0.0, 2.0});
  s.ending = pick(random, {Ending::plain, Ending::plain, Ending::residual,
                           s.features % 2 == 0 ? Ending::halves : Ending::plain});
  return s;
}

}  // namespace sateen::test
