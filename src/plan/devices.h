// Where the planner and the tuner meet the back ends.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/backend.h"
#include "core/cost_table.h"
#include "core/executor.h"
#include "core/meter.h"

namespace sateen::detail {

const Backend& backend_for(Device device);
const SparseBackend& sparse_backend_for(Device device);
const QuantizedBackend& quantized_backend_for(Device device);

/// Fills `host` from the GPU's memory after the work on the context's stream, and waits for that.
void copy_from_gpu(int gpu_index, const std::byte* from, std::span<std::byte> host,
                   const Context& context);

/// Asks for huge pages wherever whole ones fit in host memory that has not been touched yet.
void prefer_huge_pages(void* data, std::size_t bytes);

/// Null if the context's stream is being captured.
std::unique_ptr<Meter> open_meter(Device device, const Context& context);

std::unique_ptr<Executor> open_executor(Device device);

/// The same on every machine with such a device: "cuda: NVIDIA H200".
std::string device_name(Device device);

CostsInUse costs_in_use(Device device);

/// Whether this machine has no device of that name. A call on the CPU never starts the GPU's
/// driver to find out: where one is installed, it gives every GPU the benefit of the doubt.
bool is_foreign(const std::string& name, Device in_use);

}  // namespace sateen::detail
