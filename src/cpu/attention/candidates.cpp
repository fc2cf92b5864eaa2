#include "cpu/attention/candidates.h"

namespace sateen::detail::cpu {

std::vector<Candidate> candidates_for(const Kernels&, const Attention&) {
  throw DeviceError("this device has no kernel for attention yet");
}

}  // namespace sateen::detail::cpu
