#include "cuda/runtime/driver.h"

#include "cuda/runtime/library.h"

namespace sateen::detail::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

std::string describe(const Driver& api, Status status) {
  const char* text = nullptr;
  api.error_string(status, &text);
  return concat(text != nullptr ? text : "unknown error", " (CUDA error ", status, ")");
}

Driver open_driver() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw DeviceError(concat("no NVIDIA driver was found (", kLibrary,
                             " cannot be loaded); install the driver, or use arrays on the CPU"));
  }
  const Symbols find{library, kLibrary, "install an NVIDIA driver for CUDA 12.0 or later"};
  Driver api{};
  Status (*initialise)(unsigned) = nullptr;
  Status (*get_version)(int*) = nullptr;
  Status (*get_device_count)(int*) = nullptr;
  find(initialise, "cuInit");
  find(get_version, "cuDriverGetVersion");
  find(get_device_count, "cuDeviceGetCount");
  find(api.error_string, "cuGetErrorString");
  find(api.device_get, "cuDeviceGet");
  find(api.device_name, "cuDeviceGetName");
  find(api.device_attribute, "cuDeviceGetAttribute");
  find(api.device_memory, "cuDeviceTotalMem_v2");
  find(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  find(api.current_context, "cuCtxGetCurrent");
  find(api.set_current_context, "cuCtxSetCurrent");
  find(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(api.load_module, "cuModuleLoadData");
  find(api.module_function, "cuModuleGetFunction");
  find(api.set_function_attribute, "cuFuncSetAttribute");
  find(api.launch, "cuLaunchKernelEx");
  find(api.allocate, "cuMemAlloc_v2");
  find(api.free, "cuMemFree_v2");
  find(api.allocate_host, "cuMemHostAlloc");
  find(api.free_host, "cuMemFreeHost");
  find(api.wait_for_event, "cuStreamWaitEvent");
  find(api.allocate_on_stream, "cuMemAllocAsync");
  find(api.free_on_stream, "cuMemFreeAsync");
  find(api.encode_tensor_map, "cuTensorMapEncodeTiled");
  find(api.encode_im2col_map, "cuTensorMapEncodeIm2col");
  find(api.fill, "cuMemsetD8Async");
  find(api.copy, "cuMemcpyDtoDAsync_v2");
  find(api.copy_from_host, "cuMemcpyHtoDAsync_v2");
  find(api.copy_to_host, "cuMemcpyDtoHAsync_v2");
  find(api.create_stream, "cuStreamCreate");
  find(api.synchronize_stream, "cuStreamSynchronize");
  find(api.destroy_stream, "cuStreamDestroy_v2");
  find(api.create_event, "cuEventCreate");
  find(api.record_event, "cuEventRecord");
  find(api.query_event, "cuEventQuery");
  find(api.synchronize_event, "cuEventSynchronize");
  find(api.elapsed_time, "cuEventElapsedTime");
  find(api.destroy_event, "cuEventDestroy_v2");
  find(api.capture_status, "cuStreamIsCapturing");
  find(api.begin_capture, "cuStreamBeginCapture_v2");
  find(api.end_capture, "cuStreamEndCapture");
  find(api.destroy_graph, "cuGraphDestroy");
  find(api.instantiate_graph, "cuGraphInstantiateWithFlags");
  find(api.upload_graph, "cuGraphUpload");
  find(api.launch_graph, "cuGraphLaunch");
  find(api.destroy_executable_graph, "cuGraphExecDestroy");

  Status status = initialise(0);
  if (status == 0) status = get_version(&api.version);
  if (status == 0) status = get_device_count(&api.device_count);
  if (status != 0) {
    throw DeviceError(concat("the NVIDIA driver did not start: ", describe(api, status),
                             "; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use arrays on the "
                             "CPU"));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

bool has_driver() {
  static const bool found = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL) != nullptr;
  return found;
}

void check(Status status, const char* action) {
  if (status != 0) throw DeviceError(concat(action, " failed: ", describe(driver(), status)));
}

std::string version_string(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

}  // namespace sateen::detail::cuda
