#include "cuda/runtime/streams.h"

namespace sateen::detail::cuda {
namespace {

template <class... Arguments>
Handle create(Status (*make)(void**, Arguments...), Status (*destroy)(void*), const char* action,
              std::type_identity_t<Arguments>... arguments) {
  void* handle = nullptr;
  check(make(&handle, arguments...), action);
  return {handle, destroy};
}

}  // namespace

Handle create_stream() {
  constexpr unsigned kNonBlocking = 1;  // CUstream_flags
  return create(driver().create_stream, driver().destroy_stream, "creating a stream", kNonBlocking);
}

Handle create_event(bool timed) {
  constexpr unsigned kWithoutTiming = 2;  // CUevent_flags
  return create(driver().create_event, driver().destroy_event, "creating an event",
                timed ? 0 : kWithoutTiming);
}

Handle capture(void* stream, const std::function<void()>& work) {
  const Driver& api = driver();
  check(api.begin_capture(stream, RelaxedCaptureScope::kMode), "capturing a graph");
  void* captured = nullptr;
  try {
    work();
  } catch (...) {
    if (api.end_capture(stream, &captured) == 0) api.destroy_graph(captured);
    throw;
  }
  check(api.end_capture(stream, &captured), "capturing a graph");
  const Handle graph(captured, api.destroy_graph);
  Handle executable = create(api.instantiate_graph, api.destroy_executable_graph,
                             "instantiating a graph", graph.get(), 0);
  check(api.upload_graph(executable.get(), stream), "uploading a graph");
  return executable;
}

bool is_capturing(void* stream) {
  // The default stream answers so while a stream that it would wait for is being captured.
  constexpr Status kImplicitCapture = 906;
  int capture_status = 0;
  const Status status = driver().capture_status(stream, &capture_status);
  if (status == kImplicitCapture) return true;
  check(status, "querying a stream");
  return capture_status != 0;
}

double graph_microseconds(void* graph, void* stream, bool warm) {
  const Driver& api = driver();
  const Handle start = create_event(true);
  const Handle stop = create_event(true);
  if (warm) check(api.launch_graph(graph, stream), "launching a graph");
  check(api.record_event(start.get(), stream), "recording an event");
  check(api.launch_graph(graph, stream), "launching a graph");
  check(api.record_event(stop.get(), stream), "recording an event");
  check(api.synchronize_stream(stream), "waiting for the GPU");
  float milliseconds = 0;
  check(api.elapsed_time(&milliseconds, start.get(), stop.get()), "reading a time");
  return 1e3 * milliseconds;
}

}  // namespace sateen::detail::cuda
