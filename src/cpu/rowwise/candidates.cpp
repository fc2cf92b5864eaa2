#include "cpu/rowwise/candidates.h"

namespace sateen::detail::cpu {

std::vector<Candidate> candidates_for(const Kernels&, const Normalization&) {
  throw DeviceError("this device has no kernel for normalization yet");
}

std::vector<Candidate> candidates_for(const Kernels&, const Pooling&) {
  throw DeviceError("this device has no kernel for pooling yet");
}

}  // namespace sateen::detail::cpu
