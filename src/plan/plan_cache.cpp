#include "plan/plan_cache.h"

#include <type_traits>

#include "plan/store.h"
#include "sateen/runtime.h"

namespace sateen::detail {
namespace {

// A key and its plan take about 1 KB. Forgetting a plan costs microseconds, as kernels are kept.
constexpr std::size_t kMaxPlans = 8192;

/// Everything that a plan may depend on, as bytes.
class Key {
 public:
  const std::string& of(const Problem& problem, const std::string& config) {
    bytes_.clear();
    const ProblemBase& p = base_of(problem);
    const bool on_cpu = p.device.kind == Device::Kind::cpu;
    add(p.device.kind, p.device.index, on_cpu ? num_threads() : 0, problem.index());
    add(p.m, p.n, p.parts, p.batch.size());
    for (const std::int64_t size : p.batch) add(size);
    std::visit([this](const auto& kind) { add_settings(kind); }, problem);
    add(p.operands.size(), p.indices.size(), p.outputs.size(), p.program.code.size());
    for_each_array(problem, [this](const Matrix& matrix) { add_matrix(matrix); });
    for (const Matrix& index : p.indices) add_matrix(index);
    for (const Instruction& instruction : p.program.code) add(instruction);
    for (const Result& result : p.program.results) add(result);
    return bytes_ += config;
  }

 private:
  template <class... Values>
  void add(const Values&... values) {
    static_assert((std::has_unique_object_representations_v<Values> && ...));
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  }

  void add_settings(const Product& p) {
    add(p.k, p.packed, p.tf32, p.conv.has_value(), p.quantized.has_value(), p.norm.has_value());
    if (p.norm)
      add(p.norm->centred, p.norm->rounds_first, p.norm->weight.has_value(),
          p.norm->bias.has_value());
    if (const auto& q = p.quantized) {
      add(q->format, q->group_size, q->activations, q->two_of_four, q->has_zero_points,
          q->has_order);
    }
    if (p.conv) add(p.conv->height, p.conv->width, p.conv->algorithm, p.conv->held);
  }
  void add_settings(const Attention& p) {
    add(p.keys, p.depth, p.causal, p.mask.has_value(), p.lengths.has_value());
  }
  void add_settings(const Normalization& p) { add(p.centred); }
  void add_settings(const Pooling& p) { add(p.height, p.width); }
  void add_settings(const Mlp& p) {
    add(p.first.k, p.first.n, p.first.operands.size(), p.first.program.code.size());
    for (const Instruction& instruction : p.first.program.code) add(instruction);
    add(p.first.program.results[0]);
  }

  void add_matrix(const Matrix& matrix) {
    const auto misalignment = reinterpret_cast<std::uintptr_t>(matrix.data) % kPlanAlignment;
    const auto marks = static_cast<std::uint8_t>(misalignment | (matrix.sparse ? 16 : 0) |
                                                 (matrix.rounding ? 32 : 0));
    add(marks, matrix.dtype, matrix.row_stride, matrix.column_stride);
    if (matrix.rounding) add(matrix.rounding->format, matrix.rounding->blocks);
    if (const auto& form = matrix.sparse) {
      add(form->pattern, form->rows, form->columns, form->bytes, form->constant);
    }
    for (const std::int64_t stride : matrix.batch_strides) add(stride);
  }

  std::string bytes_;
};

/// Valid until the thread's next call, which reuses its memory.
const std::string& key_of(const Problem& problem, const std::string& config) {
  thread_local Key scratch;
  return scratch.of(problem, config);
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::find(const Problem& problem, const std::string& config,
                                            TuningState& state) {
  const std::string& key = key_of(problem, config);
  const std::lock_guard lock(mutex_);
  const auto found = plans_.find(key);
  if (found == plans_.end()) return nullptr;
  const CachedPlan& cached = found->second;
  const bool to_tune = state.serial != 0 && !cached.settled && cached.tried_in != state.serial;
  if (to_tune || cached.revision != store::revision()) return nullptr;
  state.latest_gain = cached.gain;
  return cached.plan;
}

void PlanCache::keep(const Problem& problem, const std::string& config, const CachedPlan& plan) {
  const std::string& key = key_of(problem, config);
  const std::lock_guard lock(mutex_);
  if (plans_.size() >= kMaxPlans) plans_.clear();
  plans_.insert_or_assign(key, plan);
}

}  // namespace sateen::detail
