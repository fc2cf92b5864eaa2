#include "cpu/attention/candidates.h"

#include <algorithm>
#include <memory>

#include "core/support.h"
#include "cpu/attention/worker.h"
#include "cpu/product/cost.h"
#include "cpu/runtime/call.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

const char* config_of(KeyReading reading) {
  return reading == KeyReading::blocked ? "cpu-attention:blocked" : "cpu-attention:stream";
}

/// On one core, as if every key were valid.
double attention_cycles(const Kernels& kernels, const Attention& problem, KeyReading reading) {
  const Batch batch = sharing_keys(problem);
  const double keys = real(problem.keys);
  const double rows = real(problem.m * batch.shared());
  const double strips = real(ceil_div(problem.m, kTileRows) * batch.shared());
  const double hidden = problem.causal ? std::min(real(problem.m), keys) / 2 : 0;
  const double scores = rows * (keys - hidden);
  const double vectors = real(problem.depth + round_up(problem.n, kernels.lanes)) / kernels.lanes;
  // Two multiply-adds a cycle, and 16 instructions for a vector of the softmax.
  double work = scores * (vectors / 2 + 8.0 / kernels.lanes) + 300 * strips;
  // A copy takes 3 cycles a vector. Inner products add up the lanes of each score instead, and
  // only the first strip works while the keys arrive.
  work += reading == KeyReading::blocked ? 3 * keys * vectors
                                         : 5 * scores + (strips - 1) * keys * vectors;
  // One core reads 10 bytes a cycle from memory.
  const double memory = keys * real(problem.depth + problem.n) * size_of(problem.k.dtype) / 10;
  return real(batch.groups()) * overlapped(work, memory);
}

class AttentionPlan final : public PlanFor<Attention> {
 public:
  AttentionPlan(const Kernels& kernels, const Attention& problem, KeyReading reading)
      : kernels_(kernels), reading_(reading), layout_(problem.program), shape_(problem) {}

  void run_on(const Attention& problem, const Context& /*context*/) const override {
    Arena counter;
    Segments segments(problem, counter);
    const auto call = make_call(problem, segments);
    std::byte* const memory = workspace(counter.used() + call.workspace_bytes());
    Arena shared(memory);
    segments = Segments(problem, shared);
    call.run_in(memory + shared.used());
  }

  [[nodiscard]] std::vector<std::string> steps() const override {
    return {
        concat(config_of(reading_), " on ", kernels_.name,
               reading_ == KeyReading::blocked ? ", laying out k and v a block at a time" : "")};
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    Arena counter;
    const Segments segments(shape_, counter);
    return counter.used() + make_call(shape_, segments).workspace_bytes();
  }

 private:
  struct MakeWorker {
    AttentionWorker operator()(const Partition& parts, Epilogue& epilogue, Arena& arena) const {
      return {plan.kernels_, problem, plan.reading_, segments, parts, epilogue, arena};
    }
    const AttentionPlan& plan;
    const Attention& problem;
    const Segments& segments;
  };

  [[nodiscard]] Call<MakeWorker> make_call(const Attention& problem,
                                           const Segments& segments) const {
    const Demand demand(attention_cycles(kernels_, problem, reading_), num_threads());
    return {kernels_,
            layout_,
            problem,
            attention_tasks(kernels_, problem, demand),
            {*this, problem, segments}};
  }

  const Kernels& kernels_;
  KeyReading reading_;
  EpilogueLayout layout_;
  /// Only for its sizes, types and strides: the arrays may be gone.
  Attention shape_;
};

}  // namespace

std::vector<Candidate> candidates_for(const Kernels& target, const Attention& problem) {
  std::vector<Candidate> result;
  for (const KeyReading reading : {KeyReading::blocked, KeyReading::stream}) {
    if (reading == KeyReading::stream && problem.k.column_stride != 1) continue;
    result.push_back({config_of(reading),
                      attention_cycles(target, problem, reading) / kCyclesPerMicrosecond,
                      std::make_shared<AttentionPlan>(target, problem, reading)});
  }
  return result;
}

}  // namespace sateen::detail::cpu
