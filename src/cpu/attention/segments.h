// Too few queries to occupy the threads, as in decoding, have their keys cut into segments. Each is
// a task, and whichever ends last merges them in their order, so the bits do not depend on which.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "core/support.h"
#include "cpu/runtime/cut.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// What a strip of queries has gathered from some keys.
struct Gathered {
  RunningSoftmax* running;
  /// The values times their weights.
  Rows sums;
};

/// Room for what some strips gather.
class GatheredStrips {
 public:
  GatheredStrips(std::int64_t strips, std::int64_t features, Arena& arena)
      : stride_(round_up(features, kMaxLanes)),
        running_(arena.take<RunningSoftmax>(strips)),
        sums_(arena.take<float>(strips * kTileRows * stride_)) {}

  Gathered operator[](std::int64_t strip) const {
    return {running_ + strip, {sums_ + strip * kTileRows * stride_, stride_}};
  }

 private:
  std::int64_t stride_;
  RunningSoftmax* running_;
  float* sums_;
};

/// Shared between a call's threads. Strips are numbered through the whole batch.
class Segments {
 public:
  /// How many each strip has. It does not depend on the threads.
  static std::int64_t count(const Attention& problem);

  /// Takes no memory if that is 1.
  Segments(const Attention& problem, Arena& arena);

  [[nodiscard]] bool any() const { return count_ > 1; }
  /// Of that many valid keys. Later segments may be empty.
  [[nodiscard]] Range keys(std::int64_t length, std::int64_t segment) const;
  [[nodiscard]] Gathered at(std::int64_t strip, std::int64_t segment) const {
    return gathered_[strip * count_ + segment];
  }
  /// Reports one of a strip's segments as complete. After the last it merges them all into the
  /// first, and returns true.
  bool complete(std::int64_t strip, int rows) const;

 private:
  void merge(std::int64_t strip, int row) const;

  std::int64_t count_;
  std::int64_t features_;
  GatheredStrips gathered_;
  /// For each strip.
  std::int64_t* completed_;
};

}  // namespace sateen::detail::cpu
