#include "ops/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <vector>

namespace sateen::detail {
namespace {

// A few milliseconds of search. Views made by slicing and permuting take a handful of steps.
constexpr int kSearchSteps = 1 << 18;

/// The offsets 0, stride, ..., most * stride.
struct Term {
  std::int64_t stride;
  std::int64_t most;
};

/// Decides whether one offset from each term can add up to a target.
class SumSearch {
 public:
  explicit SumSearch(std::vector<Term> terms) {
    std::ranges::sort(terms, std::greater{}, &Term::stride);
    for (const Term& term : terms) {
      if (term.stride == 0 || term.most == 0) continue;
      if (!terms_.empty() && terms_.back().stride == term.stride) {
        terms_.back().most += term.most;
      } else {
        terms_.push_back(term);
      }
    }
  }

  bool reaches(std::int64_t target, std::size_t level = 0) {
    if (level == terms_.size()) return target == 0;
    std::int64_t rest = 0;
    std::int64_t divisor = terms_[level].stride;
    for (std::size_t i = level + 1; i < terms_.size(); ++i) {
      rest += terms_[i].stride * terms_[i].most;
      divisor = std::gcd(divisor, terms_[i].stride);
    }
    if (target % divisor != 0) return false;
    const auto [stride, most] = terms_[level];
    for (std::int64_t i = std::min(most, target / stride); i >= 0 && target - i * stride <= rest;
         --i) {
      if (--steps_left_ < 0 || reaches(target - i * stride, level + 1)) return true;
    }
    return false;
  }

 private:
  std::vector<Term> terms_;
  int steps_left_ = kSearchSteps;
};

}  // namespace

Span::Span(const TensorView& view)
    : first(reinterpret_cast<std::intptr_t>(view.data)), last(first + size_of(view.dtype) - 1) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? first : last) += reach;
  }
}

bool overlap(const TensorView& a, const TensorView& b) {
  if (a.shape.product() == 0 || b.shape.product() == 0) return false;
  const Span span_a(a);
  const Span span_b(b);
  if (span_a.last < span_b.first || span_b.last < span_a.first) return false;

  // A byte of a, counted up from its first, is a byte of b, counted down from its last.
  std::vector<Term> terms;
  for (const TensorView* view : {&a, &b}) {
    const int size = size_of(view->dtype);
    terms.push_back({1, size - 1});
    for (int axis = 0; axis < view->rank(); ++axis) {
      if (view->shape[axis] == 1) continue;
      terms.push_back({std::abs(view->strides[axis]) * size, view->shape[axis] - 1});
    }
  }
  return SumSearch(terms).reaches(span_b.last - span_a.first);
}

bool overlaps_itself(const TensorView& view) {
  if (view.shape.product() == 0) return false;
  // Two elements meet if a step along one axis is undone by steps, either way, along later axes.
  std::int64_t later_reach = 0;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(view.strides[axis]);
    if (stride <= later_reach) {
      std::vector<Term> terms = {{stride, view.shape[axis] - 2}};
      for (int later = axis + 1; later < view.rank(); ++later) {
        terms.push_back({std::abs(view.strides[later]), 2 * (view.shape[later] - 1)});
      }
      if (SumSearch(terms).reaches(later_reach - stride)) return true;
    }
    later_reach += stride * (view.shape[axis] - 1);
  }
  return false;
}

}  // namespace sateen::detail
