#include "cuda/quant/route.h"

#include "core/support.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using kernels::CodeLayout;

/// Makes the program multiply each part of the product by the matrices `factors(part)`.
void scale_product(Product& p, auto factors) {
  Program scaled;
  std::vector<std::uint16_t> moved;
  const auto append = [&scaled](Instruction instruction) {
    scaled.code.push_back(instruction);
    return static_cast<std::uint16_t>(scaled.code.size() - 1);
  };
  for (Instruction instruction : p.program.code) {
    for (int i = 0; i < info(instruction.op).arity; ++i)
      instruction.args[i] = moved[instruction.args[i]];
    moved.push_back(append(instruction));
    if (instruction.op != Op::product) continue;
    for (const std::size_t operand : factors(instruction.args[0])) {
      const std::uint16_t factor = append({Op::operand, {static_cast<std::uint16_t>(operand)}});
      moved.back() = append({Op::multiply, {moved.back(), factor}});
    }
  }
  for (const Result& result : p.program.results)
    scaled.results.push_back({moved[result.instruction], result.reduction});
  p.program = std::move(scaled);
}

std::int64_t float_pitch(const Product& p) { return round_up(p.k, 8); }

bool can_read_cells(const Gpu& gpu, const Product& p) {
  const QuantizedForm& form = *p.quantized;
  const CodeLayout layout = code_layout(form, multiplies_bytes(gpu, form));
  // Float32 keeps its accuracy, which FP8's sums and scales of 16 bits would not.
  const bool exact = form.type().integer && (form.groups() == 1 || layout.in_matrices != 0);
  const bool narrow_enough = p.a.dtype != DType::float32 || (form.activations && (exact || p.tf32));
  // A fragment's columns must share their scale, and each part must start a cell.
  return layout.bits <= 8 && narrow_enough && layout.group % (form.two_of_four ? 32 : 16) == 0 &&
         (p.parts == 1 || p.n % CodeLayout::kRows == 0) && !has_sparse_output(p);
}

kernels::TokenForm token_form(const Gpu& gpu, const Product& p, bool reads_cells) {
  using kernels::TokenForm;
  const QuantizedForm& form = *p.quantized;
  if (!form.activations) return TokenForm::elements;
  if (reads_cells) return multiplies_bytes(gpu, form) ? TokenForm::bytes : TokenForm::halves;
  return p.a.dtype == DType::float32 && form.groups() > 1 ? TokenForm::floats : TokenForm::halves;
}

}  // namespace

QuantizedRoute::QuantizedRoute(const Gpu& gpu, const Product& p, bool reads_cells)
    : token_pass_(p, token_form(gpu, p, reads_cells)),
      offsets_(*p.quantized, code_layout(*p.quantized, multiplies_bytes(gpu, *p.quantized))) {
  if (reads_cells) return;
  const int size = size_of(token_pass_.tokens(p, nullptr).dtype);
  float_bytes_ = round_up(p.quantized->rows * float_pitch(p) * size, 256);
}

Product QuantizedRoute::apply(const Product& problem, std::byte* workspace) const {
  Product p = problem;
  p.a = token_pass_.tokens(problem, workspace);
  p.b.dtype = p.a.dtype;
  p.tf32 = p.tf32 && p.a.dtype == DType::float32;
  if (p.a.rounding) p.k = kernels::TokenLayout{0, p.k}.pitch() / 2;

  const std::size_t first = p.operands.size();
  for (int part = 0; part < p.parts; ++part) {
    std::byte* const scales = offset_from(p.b.data, offsets_.row_scales + 4L * part * p.n);
    p.operands.push_back({scales, DType::float32, 0, p.n > 1 ? 1 : 0, p.b.batch_strides});
  }
  const std::optional<Matrix> token_scales = token_pass_.scales(problem, workspace);
  if (token_scales) p.operands.push_back(*token_scales);
  scale_product(p, [&](int part) {
    std::vector<std::size_t> factors = {first + part};
    if (token_scales) factors.push_back(first + p.parts);
    return factors;
  });

  if (float_bytes_ > 0) {
    p.b.data = offset_from(workspace, token_pass_.bytes());
    p.b.row_stride = p.quantized->rows > 1 ? float_pitch(p) : 0;
    p.b.column_stride = p.k > 1 ? 1 : 0;
    p.quantized.reset();
  }
  return p;
}

std::vector<Schedule> cell_schedules(const Gpu& gpu, const Product& problem) {
  std::vector<Schedule> schedules;
  if (!can_read_cells(gpu, problem)) return schedules;
  const Product turned = swapped(QuantizedRoute(gpu, problem, true).apply(problem));
  if (!turned.norm) add_wgmma_code_schedules(gpu, turned, schedules);
  if (turned.b.rounding || turned.outputs[0].rounding) return schedules;
  const std::size_t others = schedules.size();
  if (!turned.norm) add_mma_schedules(gpu, {turned, true}, schedules);
  for (std::size_t i = others; others > 0 && i < schedules.size(); ++i) schedules[i].reserve = true;
  add_strip_schedules(gpu, turned, schedules);
  return schedules;
}

}  // namespace sateen::detail::cuda
