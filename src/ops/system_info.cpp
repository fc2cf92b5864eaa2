#include "cpu/backend.h"
#include "cuda/backend.h"
#include "sateen/runtime.h"

namespace sateen {

SystemInfo system_info() {
  SystemInfo info;
  info.version = SATEEN_VERSION;
  info.instruction_set = detail::cpu::instruction_set();
  info.threads = num_threads();
  detail::cuda::describe(info);
  return info;
}

}  // namespace sateen
