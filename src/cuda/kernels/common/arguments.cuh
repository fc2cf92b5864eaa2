// A generated kernel's run-time arguments, which cuda/jit/arguments.cpp writes.
#pragma once

#include "cuda/kernels/common/base.cuh"
#include "cuda/kernels/common/job.h"

namespace sateen::kernels {

/// A warp's sums: strips of 16 rows, in the layout that slab.cuh describes.
template <class Config>
using Accumulators = float[Config::kFragments][Config::kParts * Config::kWarpColumns / 2];

/// A place in the result.
template <class Config>
struct Position {
  typename Config::Index row;
  typename Config::Index column;
  typename Config::Index batch[at_least_one(Config::kBatchAxes)];
};

/// The batch strides are in bytes, or for a matrix that TMA reaches, steps of its map's last axis.
template <class Config>
struct View : MatrixView {
  i64 batch_strides[at_least_one(Config::kBatchAxes)];

  SATEEN_INLINE i64 batch_offset(const Position<Config>& at) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < Config::kBatchAxes; ++axis) {
      offset += at.batch[axis] * batch_strides[axis];
    }
    return offset;
  }
  SATEEN_INLINE char* entry(const Position<Config>& at) const { return data + batch_offset(at); }
};

template <class Config>
struct Arguments : Config::Job, Config::Job::template Inputs<View<Config>> {
  i64 batch[at_least_one(Config::kBatchAxes)];
  /// The outputs, then the epilogue's operands.
  View<Config> ports[Config::kOutputs + Config::kOperands];
  float scalars[at_least_one(Config::kScalars)];
};

/// Which of `count` pieces of work is the `index`th to be done.
template <class Index>
SATEEN_INLINE Index in_order(const JobBase& job, Index index, Index count) {
  return job.backwards ? count - 1 - index : index;
}

/// The start of a batch entry. The last axis counts fastest.
template <class Config>
SATEEN_INLINE Position<Config> locate_entry(const Arguments<Config>& args,
                                            typename Config::UnsignedIndex entry) {
  Position<Config> at = {};
#pragma unroll
  for (int axis = Config::kBatchAxes - 1; axis >= 0; --axis) {
    const typename Config::UnsignedIndex size = args.batch[axis];
    at.batch[axis] = axis == 0 ? entry : entry % size;
    entry /= size;
  }
  return at;
}

/// How many of `total` lie at or past `first`, as an int; not positive if none do.
template <class Index>
SATEEN_INLINE int remaining(i64 total, Index first) {
  const Index left = static_cast<Index>(total) - first;
  if constexpr (sizeof(Index) > sizeof(int)) return static_cast<int>(min(left, Index{1} << 30));
  return left;
}

}  // namespace sateen::kernels
