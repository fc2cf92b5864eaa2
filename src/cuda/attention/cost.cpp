#include "cuda/attention/cost.h"

namespace sateen::detail::cuda {

double estimate_microseconds(const Gpu&, const Attention&, const AttentionSchedule& s) {
  return s.split_bits;
}

}  // namespace sateen::detail::cuda
