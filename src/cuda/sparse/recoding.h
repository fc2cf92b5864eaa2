// Runs a V:2:M weight as a 2:4 or a dense one, which each call first writes to its workspace.
//
// A gather brings x from L2 once for every V rows, and needs it feature-major. With many tokens and
// a small V or M, that costs more than a pass over the weight and the larger product.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cuda/jit/kernel.h"
#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

class Recoding {
 public:
  /// Those that suit the problem, whatever its number of tokens is.
  static std::vector<Recoding> all_for(const Gpu& gpu, const Product& problem);

  /// The product that follows it.
  [[nodiscard]] Product apply(Product problem, std::byte* workspace = nullptr) const;
  /// For that product, with this pass in their names and estimates.
  [[nodiscard]] std::vector<Schedule> schedules(const Gpu& gpu, const Product& problem) const;

  [[nodiscard]] Source source() const;
  void launch(const Kernel& kernel, const Product& problem, std::byte* workspace,
              void* stream) const;
  /// A multiple of 256.
  [[nodiscard]] std::size_t bytes() const { return weight_bytes_ + x_bytes_; }
  [[nodiscard]] std::string step() const;

 private:
  Recoding(const Product& problem, bool dense);

  int m_;
  bool dense_;
  /// The columns of the recoded weight, with its padding.
  std::int64_t columns_;
  std::size_t weight_bytes_;
  /// 0 if x is read as it lies.
  std::size_t x_bytes_ = 0;
};

std::vector<Candidate> recoded_candidates(const Gpu& gpu, const Product& problem);

}  // namespace sateen::detail::cuda
