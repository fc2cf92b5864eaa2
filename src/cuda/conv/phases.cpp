#include "cuda/conv/phases.h"

#include "core/support.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

/// Result o is of phase (o + crop) % count, and has the patch (o + crop) / count.
PhaseAxis join_axis(ConvAxis& axis, std::int64_t& results, std::int64_t stride) {
  const std::int64_t count = std::exchange(axis.input_dilation, 1);
  if (count == 1) return {1, 0, results, stride};
  const std::int64_t crop = count - 1 - (axis.before % count + count) % count;
  const PhaseAxis phases{count, crop, results, stride};
  axis.before = (axis.before + crop + 1 - count) / count;
  axis.taps /= count;
  results = ceil_div(results + crop, count);
  return phases;
}

}  // namespace

bool can_join_phases(const Gpu& gpu, const Product& p) {
  const Convolution& conv = *p.conv;
  const auto is_even = [](const ConvAxis& axis) {
    return axis.input_dilation == 1 ||
           (axis.stride == 1 && axis.dilation == 1 && axis.taps % axis.input_dilation == 0);
  };
  const auto is_vector = [](const Matrix& operand) {
    return operand.row_stride == 0 && operand.batch_strides == Dims{0, 0, 0};
  };
  const Matrix& output = p.outputs[0];
  return gpu.architecture >= 80 && conv.dilates_input() && is_even(conv.height) &&
         is_even(conv.width) && conv.algorithm != ConvAlgorithm::winograd &&
         p.batch[Convolution::kGroups] == 1 && p.n * conv.taps() < 1 << 30 &&
         size_of(p.a.dtype) == 2 && p.outputs.size() == 1 && size_of(output.dtype) == 2 &&
         !output.sparse && has_whole_pieces(output, p.n) &&
         p.program.results[0].reduction == Reduction::none && p.indices.empty() &&
         std::ranges::all_of(p.operands, is_vector);
}

Product with_joined_phases(Product p) {
  Convolution& conv = *p.conv;
  Matrix& output = p.outputs[0];
  std::int64_t& height = p.batch[Convolution::kHeight];
  conv.phases = {p.n, output.batch_strides[Convolution::kImages],
                 join_axis(conv.height, height, output.batch_strides[Convolution::kHeight]),
                 join_axis(conv.width, p.m, output.row_stride)};
  p.n *= conv.phases.height.count * conv.phases.width.count;
  p.k = conv.channels * conv.taps();
  output.row_stride = p.n;
  output.batch_strides = {height * p.m * p.n, 0, p.m * p.n};
  return p;
}

}  // namespace sateen::detail::cuda
