// The ways to cut a problem into blocks that fit the cache.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/problem.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Blocks of k start on a cache line of a, and on a whole vector.
inline constexpr std::int64_t kDepthUnit = kCacheLine / sizeof(float);
/// Beyond this many rows no processor waits for b, so streaming it gains nothing.
inline constexpr std::int64_t kFewRows = 64;
/// The smallest L1 data cache in use.
inline constexpr std::int64_t kL1Floats = (32 << 10) / sizeof(float);

/// Floats in a block of b: half of L2, which leaves the rest to a, the sums and the operands.
inline std::int64_t block_floats() { return l2_bytes() / 2 / size_of(DType::float32); }

/// Blocks of k start on a group of a sparse a, and on a word of a sparse b's positions.
inline std::int64_t depth_unit(const Product& problem) {
  if (problem.a.sparse) return problem.a.sparse->pattern.m;
  return problem.b.sparse ? std::int64_t{problem.b.sparse->pattern.m} * kWordGroups : kDepthUnit;
}

bool has_sparse_output(const Product& problem);

/// The choice that a plan stands for. It does not depend on the number of threads, and it alone
/// decides the order of the sums.
struct Blocking {
  enum class Family : std::uint8_t {
    /// A block of b, as float32 panels, stays in the cache while the rows of a pass by.
    blocked,
    /// For few rows: b is read once, where it lies, in its own type.
    stream,
    /// For a small b: a tile holds many batch entries.
    tiny,
    /// For a sparse b: rows of a lie along the lanes, and each kept value picks a column of them.
    indexed,
    /// For a sparse b: its rows lie along the lanes, and shuffle the values of a by their
    /// positions.
    shuffled,
  };

  Family family = Family::blocked;
  /// Names the rule that gave the sizes below, and so holds for any m.
  const char* policy = "";
  /// Whether it is for `transpose(problem)`.
  bool transposed = false;
  /// The largest block of each part of b.
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  /// Whether it is made for fewer rows than the problem has.
  bool long_shot = false;
  /// For a sparse b: the rows of the largest block of a.
  std::int64_t rows = 0;

  [[nodiscard]] std::string config() const;
  /// Whether each block of b is first copied to the workspace as panels.
  [[nodiscard]] bool copies_b(const Kernels& kernels, const Product& problem) const;
};

/// A few blockings that are valid for the problem; never none. Their configs do not depend on m.
std::vector<Blocking> blockings(const Kernels& kernels, const Product& problem);

/// Those that keep a block of b in L2, which suit any problem with a dense b.
std::vector<Blocking> l2_blockings(const Kernels& kernels, const Product& problem,
                                   bool transposed = false);

/// The same problem with a and b exchanged, and every other matrix transposed.
Product transpose(Product problem);

}  // namespace sateen::detail::cpu
