// The epilogue of the kernels whose sums are not in the tensor cores' layout: each thread finishes
// elements, or short runs of a row, wherever they lie.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/operations.cuh"
#include "cuda/kernels/common/run.cuh"

namespace sateen::kernels {

/// Finishes runs of kWidth columns: from each corner, kRows rows in each of kEntries entries of the
/// last batch axis. `inside(corner, entry, row)` tells which exist, and `product(i, j)` points to
/// the parts of column j of the ith run. All operands are read first, so their latencies overlap.
/// The values of an output whose port is `transposed` or `rounds` go to `collect`, which must write
/// them.
template <int kWidth, int kRows = 1, int kEntries = 1, class Config, int kCorners, class... Collect>
SATEEN_INLINE void finish_elements(const Arguments<Config>& args,
                                   const Position<Config> (&corners)[kCorners], auto inside,
                                   auto product, Collect... collect) {
  constexpr int kCount = kCorners * kEntries * kRows;
  constexpr int kOutputs = Config::kOutputs;
  constexpr int kPorts = kOutputs + Config::kOperands;
  const auto exists = [&](int i) {
    return inside(corners[i / kRows / kEntries], i / kRows % kEntries, i % kRows);
  };
  const auto corner = [&](const View<Config>& view, int i) {
    const Position<Config>& at = corners[i / kRows / kEntries];
    return view.batch_offset(at) + at.row * view.row_stride + at.column * view.column_stride;
  };
  const auto beyond = [](const View<Config>& view, int i) {
    return i % kRows * view.row_stride +
           i / kRows % kEntries * view.batch_strides[at_least_one(Config::kBatchAxes) - 1];
  };
  const auto find = [&](const char*(&addresses)[kCount], const View<Config>& view) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int first = i - i % (kRows * kEntries);
      addresses[i] =
          opaque(i == first ? view.data + corner(view, i) : addresses[first] + beyond(view, i));
    }
  };

  float values[kCount][kPorts][kWidth];
  static_for<kPorts, kOutputs>([&](auto port) {
    constexpr Port kPort = Config::kPorts[port];
    using Operand = Run<kPort.type, kWidth, kPort.access == Access::vectors>;
    const View<Config>& view = args.ports[port];
    if constexpr (kPort.access == Access::index) {
#pragma unroll
      for (int e = 0; e < kCount * kWidth; ++e) {
        const int i = e / kWidth, j = e % kWidth;
        values[i][port][j] = int(corner(view, i) + beyond(view, i) + j * view.column_stride);
      }
    } else {
      const char* from[kCount];
      find(from, view);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const auto run = Operand::load(exists(i) ? from[i] : view.data, view.column_stride);
#pragma unroll
        for (int j = 0; j < kWidth; ++j) values[i][port][j] = run[j];
      }
    }
  });

#pragma unroll
  for (int i = 0; i < kCount; ++i) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      float element[kPorts];
#pragma unroll
      for (int port = kOutputs; port < kPorts; ++port) element[port] = values[i][port][j];
      Config::apply(product(i, j), element + kOutputs, args.scalars, element);
#pragma unroll
      for (int port = 0; port < kOutputs; ++port) values[i][port][j] = element[port];
    }
  }
  static_for<kOutputs>([&](auto port) {
    constexpr Port kPort = Config::kPorts[port];
    using Result = Run<kPort.type, kWidth, kPort.access == Access::vectors>;
    const View<Config>& view = args.ports[port];
    const char* to[kCount];
    find(to, view);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kPort.transposed || kPort.rounds()) {
        (collect(values[i][port]), ...);
      } else if (exists(i)) {
        Result::store(const_cast<char*>(to[i]), view.column_stride, values[i][port]);
      }
    }
  });
}

}  // namespace sateen::kernels
