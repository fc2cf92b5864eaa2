#include "cuda/rowwise/candidates.h"

namespace sateen::detail::cuda {

std::vector<Candidate> candidates_for(const Gpu&, const Normalization&) {
  throw DeviceError("this device has no kernel for normalization yet");
}

std::vector<Candidate> candidates_for(const Gpu&, const Pooling&) {
  throw DeviceError("this device has no kernel for pooling yet");
}

}  // namespace sateen::detail::cuda
