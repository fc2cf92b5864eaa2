// Whether two plans compute the same thing.
#pragma once

#include <vector>

#include "core/meter.h"

namespace sateen::detail {

/// For each output: all of it if it is small, else stretches along its edges and within it.
using Samples = std::vector<std::vector<float>>;

class Sampler {
 public:
  /// `trial` is `problem` with scratch outputs, whose gaps are written too. All three must outlive
  /// the sampler.
  Sampler(const Problem& problem, const Problem& trial, Meter& meter);

  /// Runs the plan on the trial.
  Samples sample(const Plan& plan);

 private:
  void clear(std::size_t output);
  std::vector<float> read(std::size_t output);

  const Problem& problem_;
  const Problem& trial_;
  Meter& meter_;
  /// Where each output is read: in place, or if it is sparse in a dense copy.
  std::vector<Matrix> dense_;
};

/// Whether the two differ by no more than another order of summation explains.
bool agree(const Problem& problem, const Samples& first, const Samples& second);

}  // namespace sateen::detail
