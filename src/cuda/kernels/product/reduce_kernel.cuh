// Combines a reduction's partial results in a fixed order, and stores them.
#pragma once

#include "cuda/kernels/common/combine.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/reduce_job.h"

namespace sateen::kernels {

template <Combine kHow, Type kType>
SATEEN_INLINE void reduce(const ReduceJob& job) {
  float* const shared = reinterpret_cast<float*>(shared_memory());
  const int width = job.width;
  wait_for_predecessor();

  for (i64 first = i64{blockIdx.x} * width; first < job.results; first += i64{gridDim.x} * width) {
    i64 result = first + threadIdx.x % width;
    float total = identity<kHow>();
    if (result < job.results) {
#pragma unroll 8
      for (i64 i = threadIdx.x / width; i < job.partials; i += ReduceJob::kThreads / width) {
        total = combine<kHow>(total, job.from[i * job.results + result]);
      }
    }
    for (int half = ReduceJob::kThreads / 2; half >= width; half /= 2) {
      shared[threadIdx.x] = total;
      __syncthreads();
      if (threadIdx.x < half) total = combine<kHow>(total, shared[threadIdx.x + half]);
      __syncthreads();
    }
    if (threadIdx.x < width && result < job.results) {
      char* to = job.to;
      for (int axis = 0; axis < job.axes; ++axis) {
        to += result % job.sizes[axis] * job.strides[axis];
        result /= job.sizes[axis];
      }
      store_element<kType>(to, total);
    }
  }
}

}  // namespace sateen::kernels
