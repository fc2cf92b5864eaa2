#include "cuda/backend.h"

#include "cuda/gpu.h"

namespace sateen::detail::cuda {

const Backend& backend() { throw DeviceError("no kernel is built for " + gpu(0).name); }

}  // namespace sateen::detail::cuda
