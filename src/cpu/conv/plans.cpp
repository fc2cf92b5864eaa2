#include "cpu/conv/plans.h"

#include <memory>

#include "core/support.h"
#include "cpu/conv/estimates.h"
#include "cpu/conv/filters.h"
#include "cpu/conv/flat.h"
#include "cpu/conv/winograd_worker.h"
#include "cpu/product/block_worker.h"
#include "cpu/product/cost.h"
#include "cpu/runtime/call.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// The dense loop nest, with patches for the rows of a.
struct Patches {
  Blocking form;

  [[nodiscard]] std::string config() const { return concat("cpu-patches:", form.policy); }
  static const Product& view(const Product& problem) { return problem; }
  static HeldLayout packed_filter(const Kernels& kernels, const Product& problem) {
    return filter_panels(kernels, problem);
  }
  [[nodiscard]] Partition tasks(const Kernels& kernels, const Product& /*problem*/,
                                const Product& flat) const {
    return partition(kernels, flat, form, num_threads());
  }
  static BlockWorker worker(const Kernels& kernels, const Product& problem, const Product& flat,
                            const Partition& parts, Epilogue& epilogue, Arena& arena) {
    return {kernels, flat, parts, !flat.packed, epilogue, arena, &problem};
  }
};

struct Winograd {
  WinogradForm form;

  [[nodiscard]] std::string config() const { return form.config(); }
  static const Product& view(const Product& problem) { return problem; }
  [[nodiscard]] HeldLayout packed_filter(const Kernels& kernels, const Product& problem) const {
    return form.packed_filter(kernels, problem);
  }
  [[nodiscard]] Partition tasks(const Kernels& kernels, const Product& problem,
                                const Product& flat) const {
    return form.tiling(problem).partition(flat, conv_cycles(kernels, problem, form),
                                          form.most_tiles(kernels, problem), kernels.panel_columns);
  }
  WinogradWorker worker(const Kernels& kernels, const Product& problem, const Product& flat,
                        const Partition& parts, Epilogue& epilogue, Arena& arena) const {
    return {kernels, problem, flat, form, parts, epilogue, arena};
  }
};

struct Depthwise {
  DepthwiseTile form;

  static std::string config() { return "cpu-depthwise:lanes"; }
  static Product view(const Product& problem) { return in_lanes(problem); }
  static HeldLayout packed_filter(const Kernels& kernels, const Product& problem) {
    return lane_panels(kernels, problem);
  }
  [[nodiscard]] Partition tasks(const Kernels& kernels, const Product& problem,
                                const Product& flat) const {
    // Enough pixels to pay for starting a task, and for reading a raw weight.
    constexpr std::int64_t kPixels = 512;
    const Tiling tiling = form.tiling(problem);
    // Threads that divided the channels instead would write to each other's cache lines.
    const std::int64_t share =
        ceil_div(tiling.count(), Reductions::any(problem.program) ? 1 : num_threads());
    return tiling.partition(flat, conv_cycles(kernels, problem, form),
                            std::min(ceil_div(kPixels, form.height * form.width), share),
                            kTileColumns);
  }
  DepthwiseWorker worker(const Kernels& kernels, const Product& problem, const Product& flat,
                         const Partition& parts, Epilogue& epilogue, Arena& arena) const {
    return {kernels, problem, flat, form, parts, epilogue, arena};
  }
};

template <class Method>
class ConvPlan final : public PlanFor<Product> {
 public:
  ConvPlan(const Kernels& kernels, const Method& method, const Product& problem)
      : kernels_(kernels),
        method_(method),
        epilogue_(problem.program),
        shape_(Method::view(problem)) {
    shape_.conv->layouts = nullptr;
  }

  void run_on(const Product& given, const Context& /*context*/) const override {
    const Product& problem = Method::view(given);
    Product flat = flatten(problem);
    const HeldLayout filter =
        problem.packed ? method_.packed_filter(kernels_, problem) : HeldLayout{flat.b, {}};
    flat.b = filter.matrix;
    call(problem, flat).run();
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    std::vector<std::string> steps = {
        concat(method_.config(), " on ", kernels_.name,
               shape_.packed ? "" : ", laying out the weight a block at a time")};
    if (Reductions::any(shape_.program)) steps.emplace_back("combine the partial reductions");
    return steps;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return call(shape_, flatten(shape_)).workspace_bytes();
  }

 private:
  [[nodiscard]] auto call(const Product& problem, const Product& flat) const {
    return Call(kernels_, epilogue_, flat, method_.tasks(kernels_, problem, flat),
                [&](const Partition& parts, Epilogue& epilogue, Arena& arena) {
                  return method_.worker(kernels_, problem, flat, parts, epilogue, arena);
                });
  }

  const Kernels& kernels_;
  Method method_;
  EpilogueLayout epilogue_;
  /// Only for its sizes, types and strides: the arrays may be gone.
  Product shape_;
};

}  // namespace

std::vector<Candidate> conv_candidates(const Kernels& kernels, const Product& problem) {
  std::vector<Candidate> result;
  const auto add = [&]<class Method>(const Method& method, double eviction) {
    const double cycles = conv_cycles(kernels, Method::view(problem), method.form) + eviction;
    result.push_back({method.config(), cycles / kCyclesPerMicrosecond,
                      std::make_shared<ConvPlan<Method>>(kernels, method, problem)});
  };
  const Convolution& conv = *problem.conv;
  if (conv.algorithm != ConvAlgorithm::winograd) {
    for (const Blocking& blocking : l2_blockings(kernels, problem))
      add(Patches{blocking}, eviction_cycles(problem, kPanelsForm, conv.taps()));
    if (const auto tile = DepthwiseTile::of(problem)) add(Depthwise{*tile}, 0);
  }
  if (conv.algorithm != ConvAlgorithm::gemm && conv.suits_winograd()) {
    for (const WinogradForm& form : winograd_forms(problem))
      add(Winograd{form}, eviction_cycles(problem, form.number(), form.weights()));
  }
  return result;
}

}  // namespace sateen::detail::cpu
