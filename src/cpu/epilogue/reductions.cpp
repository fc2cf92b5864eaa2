#include "cpu/epilogue/reductions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/epilogue/combine.h"

namespace sateen::detail::cpu {
namespace {

template <class Visit>
void for_each_reduction(const Program& program, Visit visit) {
  for (int output = 0; output < std::ssize(program.results); ++output) {
    if (program.results[output].reduction != Reduction::none) visit(output);
  }
}

template <Reduction kKind>
void combine_copies(const Reductions::Partials& partials) {
  double* const first = partials.data;
  for (std::int64_t copy = 1; copy < partials.copies; ++copy) {
    const double* other = first + copy * partials.size;
    for (std::int64_t i = 0; i < partials.size; ++i) first[i] = combine<kKind>(first[i], other[i]);
  }
}

}  // namespace

Reductions::Partials::Partials(const ProblemBase& problem, int output, const Batch& batch,
                               const Grid<Cut>& grid)
    : output(output),
      kind(problem.program.results[output].reduction),
      layout(problem.outputs[output]) {
  Grid<bool> reduced = {};
  const auto place = [&](std::int64_t& stride, std::int64_t length, GridAxis axis) {
    if (stride != 0) {
      stride = std::exchange(size, size * length);
    } else if (length > 1) {
      reduced[axis] = true;
    }
  };
  place(layout.column_stride, problem.n, kColumns);
  place(layout.row_stride, problem.m, kRows);
  std::int64_t inner = 1;
  for (int i = batch.axes().size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(batch.axes()[i]);
    inner *= problem.batch[axis];
    place(layout.batch_strides[axis], problem.batch[axis],
          inner <= batch.shared() ? kRows : kGroups);
  }
  for (const GridAxis axis : {kGroups, kColumns, kRows}) {
    if (reduced[axis]) copy_strides[axis] = std::exchange(copies, copies * grid[axis].parts());
  }
}

bool Reductions::any(const Program& program) {
  return std::any_of(program.results.begin(), program.results.end(),
                     [](const Result& result) { return result.reduction != Reduction::none; });
}

std::int64_t Reductions::partials(const ProblemBase& problem, const Batch& batch,
                                  const Grid<Cut>& grid) {
  std::int64_t count = 0;
  for_each_reduction(problem.program, [&](int output) {
    const Partials partials(problem, output, batch, grid);
    count += partials.copies * partials.size;
  });
  return count;
}

Reductions::Reductions(const ProblemBase& problem, const Partition& parts, Arena& arena)
    : problem_(problem), batch_(parts.batch) {
  for_each_reduction(problem.program, [&](int output) {
    Partials& partials = all_.emplace_back(problem, output, parts.batch, parts.grid);
    partials.data = arena.take<double>(partials.copies * partials.size);
  });
}

void Reductions::start() const {
  for (const Partials& partials : all_) {
    std::fill_n(partials.data, partials.copies * partials.size, identity(partials.kind));
  }
}

void Reductions::finish(const Kernels& kernels) const {
  for (const Partials& partials : all_) {
    if (partials.kind == Reduction::sum) combine_copies<Reduction::sum>(partials);
    if (partials.kind == Reduction::max) combine_copies<Reduction::max>(partials);
    if (partials.kind == Reduction::min) combine_copies<Reduction::min>(partials);
    write(kernels, partials);
  }
}

void Reductions::write(const Kernels& kernels, const Partials& partials) const {
  // The output's axes in the order of the partials, innermost first, merged where they continue.
  const Matrix& out = problem_.outputs[partials.output];
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  const auto add = [&](std::int64_t length, std::int64_t stride) {
    if (stride == 0) return;
    if (!axes.empty() && axes.back().first * axes.back().second == stride) {
      axes.back().first *= length;
    } else {
      axes.emplace_back(length, stride);
    }
  };
  add(problem_.n, out.column_stride);
  add(problem_.m, out.row_stride);
  for (int i = batch_.axes().size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(batch_.axes()[i]);
    add(problem_.batch[axis], out.batch_strides[axis]);
  }
  if (axes.empty()) axes.emplace_back(1, 1);

  const auto [run, step] = axes.front();
  std::array<float, kTileSize> rounded = {};
  for (std::int64_t done = 0, count = 0; done < partials.size; done += count) {
    count = std::min<std::int64_t>(kTileSize, run - done % run);
    std::int64_t offset = 0;
    std::int64_t rest = done;
    for (const auto& [length, stride] : axes) {
      offset += rest % length * stride;
      rest /= length;
    }
    std::transform(partials.data + done, partials.data + done + count, rounded.begin(),
                   [](double value) { return static_cast<float>(value); });
    kernels.store({rounded.data(), 0}, 1, count,
                  {out.data + offset * size_of(out.dtype), out.dtype, 0, step});
  }
}

}  // namespace sateen::detail::cpu
