#include "graph/model/taps.h"

#include <algorithm>

namespace sateen::detail::graph {
namespace {

constexpr double kMostTableEntries = 1 << 26;
/// Up to so many taps are written out, and so fuse with their neighbours.
constexpr std::int64_t kMostUnrolledTaps = 4;

Value combined_axis(Value terms, int axis, Combine combine) {
  const Dims shape = terms.shape();
  return reshape(reduce(terms, with(shape, axis + 1, 1), combine, terms.dtype()),
                 joined(part(shape, 0, axis + 1), part(shape, axis + 2, shape.size())));
}

}  // namespace

Taps::Taps(std::int64_t results, std::int64_t most_taps)
    : results_(results), width_(std::max<std::int64_t>(most_taps, 1)) {
  if (results < 0 ||
      static_cast<double>(results) * static_cast<double>(width_) > kMostTableEntries) {
    reject("it cannot make ", results, " results along an axis from ", width_, " places each");
  }
  places_.resize(results * width_);
  weights_.resize(results * width_);
  counts_.resize(results);
}

void Taps::add(std::int64_t result, std::int64_t place, double weight) {
  const std::int64_t entry = result * width_ + counts_[result]++;
  // The first place fills the row, so that the spare entries are taps too.
  std::fill_n(places_.begin() + entry, counts_[result] == 1 ? width_ : 1, place);
  weights_[entry] = static_cast<float>(weight);
}

Value Taps::column(Value x, int axis, std::int64_t tap) const {
  std::vector<std::int64_t> places(results_);
  bool even = results_ > 1;
  for (std::int64_t i = 0; i < results_; ++i) {
    places[i] = places_[i * width_ + tap];
    even =
        even &&
        (i == 0 || (places[i] > places[0] && places[i] == places[0] + i * (places[1] - places[0])));
  }
  if (even) return slice(x, axis, places[0], results_, places[1] - places[0]);
  return gather(x, axis, {x.builder->integers(places)}, false);
}

Value Taps::weighted_sum(Value x, int axis) const {
  Builder& builder = *x.builder;
  const Dims ones = filled(x.rank() - axis - 1, 1);
  const Value weights = reshape(builder.numbers(weights_), joined({results_, width_}, ones));
  const bool ragged =
      std::ranges::any_of(counts_, [this](std::int64_t count) { return count < width_; });
  const auto term = [&](Value values, Value weight) {
    const Value product = apply(Op::multiply, {values, weight}, DType::float32);
    // A place that is not a tap may hold an infinity.
    return ragged ? where(weight, product, builder.number(0)) : product;
  };
  if (width_ > kMostUnrolledTaps) {
    const Value terms =
        gather(x, axis, {reshape(builder.integers(places_), {results_, width_})}, false);
    return combined_axis(term(terms, weights), axis, Combine::sum);
  }
  Value sum = builder.number(0);
  for (std::int64_t tap = 0; tap < width_; ++tap) {
    sum = sum +
          term(column(x, axis, tap), reshape(slice(weights, 1, tap, 1), joined({results_}, ones)));
  }
  return sum;
}

Value Taps::largest(Value x, int axis) const {
  if (std::ranges::count(counts_, 0) > 0) reject("a window lies wholly in the padding");
  if (width_ == 1) return column(x, axis, 0);
  const Value places = reshape(x.builder->integers(places_), {results_, width_});
  return combined_axis(gather(x, axis, {places}, false), axis, Combine::max);
}

}  // namespace sateen::detail::graph
