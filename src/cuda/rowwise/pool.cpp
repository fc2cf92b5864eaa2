// The shape of kernels/rowwise/pool_kernel.cuh.
#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/source.h"
#include "cuda/kernels/rowwise/pool_job.h"
#include "cuda/rowwise/configs.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {

std::vector<KernelConfig> rowwise_configs(const Gpu& /*gpu*/, const Pooling& p) {
  constexpr int kThreads = 256;
  constexpr int kLargestUnrolled = 7;
  const int width = has_whole_pieces(p.x, p.n) ? 16 / size_of(p.x.dtype) : 1;
  const std::int64_t pieces = p.batch.product() * p.m * (p.n / width);
  const std::int64_t blocks = ceil_div(pieces, kThreads);
  if (blocks >= 1L << 31) {
    throw ValueError(
        concat("the pooling has ", pieces * width, " results, more than a launch can have"));
  }
  const bool unrolled = std::max(p.height.size, p.width.size) <= kLargestUnrolled;

  KernelConfig config;
  config.folder = "rowwise";
  config.family = "pool";
  config.variant = width > 1 ? "vectors" : "elements";
  config.ports = choose_ports(p, {.elementwise = true, .run = width});
  config.warp_columns = width;
  config.wide_indices = pieces >= 1 << 30;
  config.launch = {{static_cast<unsigned>(blocks), 1, 1}, kThreads};
  config.settings = {{"kWindowHeight", unrolled ? p.height.size : 0},
                     {"kWindowWidth", unrolled ? p.width.size : 0},
                     {"kPlanar", is_column_major(p.x)}};
  config.microseconds = 2 + static_cast<double>(pieces) / 3e4;
  return {config};
}

Source rowwise_source(const KernelConfig& config, const Pooling& p) {
  return kernel_source(config, p, JobType::of<kernels::PoolJob>(), p.x.dtype);
}

}  // namespace sateen::detail::cuda
