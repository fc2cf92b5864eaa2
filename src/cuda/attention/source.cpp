#include "cuda/attention/source.h"

#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/source.h"
#include "cuda/kernels/attention/attention_job.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using kernels::MaskAccess;
using kernels::MaskKind;

constexpr JobType kAttentionJob = JobType::of<kernels::AttentionJob>();

MaskKind mask_kind(const Attention& p) {
  if (!p.mask) return MaskKind::none;
  return p.mask->dtype == DType::boolean ? MaskKind::boolean : MaskKind::additive;
}

/// Blocks end at the length, so they start at even keys only if that is known to be even.
MaskAccess mask_access(const Attention& p) {
  if (!p.mask || p.mask->column_stride != 1) return MaskAccess::strided;
  const bool pairs = !p.lengths && p.keys % 2 == 0 &&
                     has_aligned_rows(*p.mask, p.keys, 2 * size_of(p.mask->dtype));
  return pairs ? MaskAccess::pairs : MaskAccess::contiguous;
}

}  // namespace

Source attention_source(const AttentionSchedule& s, const Attention& p,
                        const std::optional<MapList>& prologue) {
  JobType job = kAttentionJob;
  if (prologue)
    job = {"AttentionJobWith<MapList>", job.bytes + prologue->arguments().size(), job.inputs};
  Source source = kernel_source(s, s.split_bits > 0 ? without_epilogue(p) : p, job, p.q.dtype,
                                {{"kRows", s.rows},
                                 {"kKeys", s.keys},
                                 {"kHeads", heads_together(p)},
                                 {"kDepth", round_up(p.depth, 16)},
                                 {"kFragments", 1},
                                 {"kWholeRow", s.whole_row},
                                 {"kSplit", s.split_bits > 0},
                                 {"kPrologue", prologue.has_value()},
                                 {"kCausal", p.causal},
                                 {"kLengths", p.lengths.has_value()},
                                 {"kMaskKind", static_cast<int>(mask_kind(p))},
                                 {"kMaskType", p.mask ? static_cast<int>(p.mask->dtype) : 0},
                                 {"kMaskAccess", static_cast<int>(mask_access(p))},
                                 {"kMaskRowsAlike", !p.mask || p.mask->row_stride == 0}});
  if (prologue) source.text.insert(0, prologue->definition());
  return source;
}

KernelConfig merge_config(const AttentionSchedule& s, const Attention& p) {
  constexpr int kThreads = 128;
  KernelConfig config;
  config.folder = "attention";
  config.kernel = "attention_merge";
  config.ports = choose_ports(p, {.elementwise = true});
  config.warp_columns = s.warp_columns;
  config.launch.grid[0] = static_cast<unsigned>(ceil_div(p.batch.product() * p.m * p.n, kThreads));
  config.launch.threads = kThreads;
  return config;
}

Source merge_source(const KernelConfig& config, const Attention& p) {
  return kernel_source(config, p, kAttentionJob, DType::float32,
                       {{"kMaskKind", static_cast<int>(mask_kind(p))}});
}

}  // namespace sateen::detail::cuda
