#include "cuda/attention/candidates.h"

namespace sateen::detail::cuda {

std::vector<Candidate> candidates_for(const Gpu&, const Attention&) {
  throw DeviceError("this device has no kernel for attention yet");
}

}  // namespace sateen::detail::cuda
