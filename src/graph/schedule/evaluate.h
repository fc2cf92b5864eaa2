// Work that is done once, outside a model's runs: computing constants, and copying arrays.
#pragma once

#include "core/executor.h"
#include "graph/graph.h"

namespace sateen::detail::graph {

/// Computes a constant on the CPU. The result must not be written to.
Array evaluate(const Graph& graph, Id id);

/// The weight of an op::Quantized.
QuantizedTensor evaluate_quantized(const Graph& graph, Id id, Device device, void* stream);

/// Copies between arrays of one type and shape. Each is on the CPU or on the executor's device,
/// and may have any strides, but if their devices differ the one on the GPU has no gaps.
void transfer(const TensorView& to, const TensorView& from, Executor& executor, void* stream);

/// A copy of an array on any device, after the work on the stream.
Array copy_to_host(const TensorView& from, void* stream);

}  // namespace sateen::detail::graph
