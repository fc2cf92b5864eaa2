// The part of the CUDA driver's interface that Sateen uses, declared here so that building needs
// no toolkit. Handles are void*, enumerations int, device addresses pointers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace sateen::detail::cuda {

using Status = int;

/// CUlaunchAttribute.
struct LaunchAttribute {
  static constexpr int kClusterDimension = 4;
  static constexpr int kProgrammaticStreamSerialization = 6;

  int id;
  alignas(8) std::array<unsigned, 16> value;
};

/// CUlaunchConfig.
struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Driver {
  /// 13000 for CUDA 13.0.
  int version = 0;
  int device_count = 0;

  Status (*error_string)(Status, const char**);
  Status (*device_get)(int*, int);
  Status (*device_name)(char*, int, int);
  Status (*device_attribute)(int*, int, int);
  Status (*device_memory)(std::size_t*, int);
  Status (*retain_primary_context)(void**, int);
  Status (*current_context)(void**);
  Status (*set_current_context)(void*);
  Status (*exchange_capture_mode)(int*);
  Status (*load_module)(void**, const void*);
  Status (*module_function)(void**, void*, const char*);
  Status (*set_function_attribute)(void*, int, int);
  Status (*launch)(const LaunchConfig*, void*, void**, void**);
  Status (*allocate)(void**, std::size_t);
  Status (*free)(void*);
  Status (*allocate_on_stream)(void**, std::size_t, void*);
  Status (*free_on_stream)(void*, void*);
  Status (*encode_tensor_map)(void* map, int type, unsigned rank, void* address,
                              const std::uint64_t* sizes, const std::uint64_t* strides,
                              const unsigned* box, const unsigned* element_strides, int interleave,
                              int swizzle, int l2_promotion, int fill);
};

/// Opens the driver on first use. Throws DeviceError, with the remedy, if there is none.
const Driver& driver();

/// Throws DeviceError, naming what was being done, unless the status is success.
void check(Status status, const char* action);

/// "13.0" for 13000.
std::string version_string(int version);

}  // namespace sateen::detail::cuda
