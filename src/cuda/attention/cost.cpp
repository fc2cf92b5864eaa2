// Times are in microseconds. The constants are a least-squares fit to every candidate's time on 39
// shapes, on an H200; only the order of the estimates matters.
#include "cuda/attention/cost.h"

#include <algorithm>

#include "core/support.h"
#include "cuda/cost/cost.h"

namespace sateen::detail::cuda {
namespace {

/// For 64 rows, 128 keys and 64 features.
struct Parts {
  double products;
  double softmax;
  double rest;
};

struct Family {
  /// What a block of keys takes of a multiprocessor that is kept busy, and how long it takes alone.
  Parts busy;
  Parts alone;
  /// Beginning a unit, and writing 64 rows of 64 features.
  double start;
  double finish;
};

constexpr Family kWgmmaCosts = {{0.18, 0.32, 0.022}, {0.07, 0.56, 0.14}, 0.14, 0.46};
constexpr Family kMmaCosts = {{0.57, 0.53, 0}, {2.05, 0.98, 0.19}, 0.06, 0.69};
constexpr Family kFmaCosts = {{11.9, 0.31, 0}, {10.3, 0.41, 0.22}, 1.19, 0.38};

constexpr double kLaunch = 1.4;
constexpr double kMemoryBytesPerMicrosecond = 4e6;
constexpr double kMerge = 1.5;
constexpr double kMergedBytesPerMicrosecond = 2e6;
/// Reading a mask, against the softmax without one.
constexpr double kMaskFactor = 2.5;
/// TMA's time for one chunk of 128 keys and values. It is slower where it pads a row with zeros.
constexpr double kWholeChunks = 0.36;
constexpr double kPaddedChunks = 0.76;
/// The warpgroups of a whole-row tile run in step, while separate blocks drift apart and overlap.
constexpr double kInStepFactor = 1.05;

class AttentionCost {
 public:
  AttentionCost(const Gpu& gpu, const Attention& p, const AttentionSchedule& s)
      : gpu_(gpu),
        p_(p),
        s_(s),
        family_(s.by_tma()          ? kWgmmaCosts
                : s.family == "mma" ? kMmaCosts
                                    : kFmaCosts) {}

  [[nodiscard]] double total() const {
    const auto bytes = [&](const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
      return distinct_bytes(matrix, rows, columns, p_.batch);
    };
    const double moved = bytes(p_.q, p_.m, p_.depth + p_.n) + bytes(p_.k, p_.keys, p_.depth + p_.n);
    const double partials =
        static_cast<double>(p_.m * p_.batch.product()) * (4 * s_.warp_columns << s_.split_bits);
    return kLaunch + soft_max(compute(), moved / kMemoryBytesPerMicrosecond) +
           (s_.split_bits > 0 ? kMerge + partials / kMergedBytesPerMicrosecond : 0);
  }

 private:
  /// The time of the multiprocessor with the most units, which it takes in waves.
  [[nodiscard]] double compute() const {
    const auto longest = static_cast<double>(
        std::max<std::int64_t>(ceil_div(ceil_div(p_.keys, s_.keys), 1 << s_.split_bits), 1));
    const double unseen = static_cast<double>(p_.m - s_.rows) / (2 * s_.keys << s_.split_bits);
    const double mean = p_.causal ? std::clamp(longest - unseen, 1.0, longest) : longest;
    const auto wave = [&](std::int64_t blocks) {
      return mean * step(blocks) + family_.start +
             family_.finish * crowd(blocks) * s_.warp_columns / 64;
    };
    const std::int64_t units = ceil_div(s_.units(p_), gpu_.multiprocessors);
    const std::int64_t together = std::min<std::int64_t>(resident_blocks(), units);
    const std::int64_t full_waves = units / together;
    const double all = static_cast<double>(full_waves) * wave(together) +
                       (units % together > 0 ? wave(units % together) : 0);
    return std::max(all, longest * step(together)) * heads_together(p_) *
           (s_.whole_row && s_.rows > 64 ? kInStepFactor : 1);
  }

  /// One block of keys, for each of so many blocks of threads on a multiprocessor.
  [[nodiscard]] double step(std::int64_t blocks) const {
    const double keys = s_.keys / 128.0;
    const auto sum = [&](const Parts& parts) {
      return parts.products * keys * static_cast<double>(round_up(p_.depth, 16) + s_.warp_columns) /
                 128 +
             parts.softmax * keys * (p_.mask ? kMaskFactor : 1);
    };
    const double rescaling = s_.whole_row ? 0 : family_.busy.rest * s_.warp_columns / 64;
    return soft_max(crowd(blocks) * (sum(family_.busy) + rescaling),
                    sum(family_.alone) + family_.alone.rest,
                    static_cast<double>(blocks) * keys * loading());
  }

  [[nodiscard]] double loading() const {
    if (!s_.by_tma()) return 0;
    const auto half = [](std::int64_t columns, int chunk) {
      return static_cast<double>(ceil_div(columns, chunk)) *
             (columns % chunk == 0 ? kWholeChunks : kPaddedChunks) / 2;
    };
    return half(p_.depth, s_.depth_chunk) + half(p_.n, s_.value_chunk);
  }

  [[nodiscard]] double crowd(std::int64_t blocks) const {
    return static_cast<double>(blocks * s_.rows) / 64;
  }

  /// Without TMA it is as many as fit: 12 warps with narrow heads' registers, or else 8.
  [[nodiscard]] int resident_blocks() const {
    if (s_.by_tma()) return s_.blocks_per_multiprocessor;
    return std::min((gpu_.shared_bytes + 1024) / (s_.launch.shared_bytes + 1024),
                    (s_.warp_columns <= 96 ? 12 : 8) * 16 / s_.rows);
  }

  const Gpu& gpu_;
  const Attention& p_;
  const AttentionSchedule& s_;
  const Family& family_;
};

}  // namespace

double estimate_microseconds(const Gpu& gpu, const Attention& problem,
                             const AttentionSchedule& schedule) {
  return AttentionCost(gpu, problem, schedule).total();
}

}  // namespace sateen::detail::cuda
