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
  Status (*allocate_host)(void**, std::size_t, unsigned flags);
  Status (*free_host)(void*);
  Status (*allocate_on_stream)(void**, std::size_t, void*);
  Status (*free_on_stream)(void*, void*);
  Status (*encode_tensor_map)(void* map, int type, unsigned rank, void* address,
                              const std::uint64_t* sizes, const std::uint64_t* strides,
                              const unsigned* box, const unsigned* element_strides, int interleave,
                              int swizzle, int l2_promotion, int fill);
  Status (*encode_im2col_map)(void* map, int type, unsigned rank, void* address,
                              const std::uint64_t* sizes, const std::uint64_t* strides,
                              const int* lower_corner, const int* upper_corner, unsigned channels,
                              unsigned pixels, const unsigned* element_strides, int interleave,
                              int swizzle, int l2_promotion, int fill);

  Status (*fill)(void*, unsigned char, std::size_t, void* stream);
  Status (*copy)(void*, const void*, std::size_t, void* stream);
  Status (*copy_to_host)(void*, const void*, std::size_t, void* stream);
  Status (*copy_from_host)(void*, const void*, std::size_t, void* stream);
  Status (*create_stream)(void**, unsigned flags);
  Status (*synchronize_stream)(void*);
  Status (*destroy_stream)(void*);
  Status (*create_event)(void**, unsigned flags);
  Status (*record_event)(void*, void* stream);
  Status (*wait_for_event)(void* stream, void* event, unsigned flags);
  Status (*query_event)(void*);
  Status (*synchronize_event)(void*);
  Status (*elapsed_time)(float* milliseconds, void* start, void* stop);
  Status (*destroy_event)(void*);
  Status (*capture_status)(void* stream, int*);
  Status (*begin_capture)(void* stream, int mode);
  Status (*end_capture)(void* stream, void** graph);
  Status (*destroy_graph)(void*);
  Status (*instantiate_graph)(void** executable, void* graph, unsigned long long flags);
  Status (*upload_graph)(void* executable, void* stream);
  Status (*launch_graph)(void* executable, void* stream);
  Status (*destroy_executable_graph)(void*);
};

/// Opens the driver on first use. Throws DeviceError, with the remedy, if there is none.
const Driver& driver();

/// Whether a driver is installed. It is not started, so the process may still fork.
bool has_driver();

/// Lets this thread do what is not stream work without invalidating a graph that is being captured.
class RelaxedCaptureScope {
 public:
  static constexpr int kMode = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED

  RelaxedCaptureScope() { driver().exchange_capture_mode(&mode_); }
  ~RelaxedCaptureScope() { driver().exchange_capture_mode(&mode_); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;

 private:
  int mode_ = kMode;
};

/// Throws DeviceError, naming what was being done, unless the status is success.
void check(Status status, const char* action);

/// "13.0" for 13000.
std::string version_string(int version);

}  // namespace sateen::detail::cuda
