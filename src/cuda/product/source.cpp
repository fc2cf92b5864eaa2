#include "cuda/product/source.h"

#include "cuda/jit/source.h"
#include "cuda/kernels/product/product_job.h"
#include "cuda/quant/settings.h"

namespace sateen::detail::cuda {

Source product_source(const Schedule& schedule, const Product& problem) {
  const Matrix& a = schedule.swapped ? problem.b : problem.a;
  const Matrix& b = schedule.swapped ? problem.a : problem.b;
  Settings settings = {{"kSparseA", a.sparse.has_value()},
                       {"kCodesA", problem.quantized.has_value()},
                       {"kSparseB", b.sparse.has_value()},
                       {"kGathers", a.sparse && a.sparse->pattern.gathers() && !schedule.widens},
                       {"kConv", problem.conv.has_value()},
                       {"kDilatesInput", problem.conv && problem.conv->dilates_input()},
                       {"kTransposeA", schedule.feeds[0].transposed},
                       {"kTransposeB", schedule.feeds[1].transposed},
                       {"kFixedAxes", schedule.fixed_axes}};
  if (problem.quantized)
    std::ranges::copy(code_settings(*problem.quantized, b), std::back_inserter(settings));
  return kernel_source(schedule, problem, JobType::of<kernels::ProductJob>(), a.dtype, settings);
}

}  // namespace sateen::detail::cuda
