#include "cpu/epilogue.h"

#include <algorithm>
#include <span>

namespace sateen::detail::cpu {
namespace {

std::span<const std::uint16_t> arguments(const Instruction& instruction) {
  return std::span(instruction.args).first(info(instruction.op).arity);
}

}  // namespace

EpilogueLayout::EpilogueLayout(const Program& program) {
  const std::size_t size = program.code.size();
  std::vector<std::size_t> last_use(size);
  for (std::size_t i = 0; i < size; ++i) {
    for (const std::uint16_t argument : arguments(program.code[i])) last_use[argument] = i;
  }
  for (const Result& result : program.results) last_use[result.instruction] = size;

  // For each slot, the last use of its present value.
  std::vector<std::size_t> busy_until;
  for (std::size_t i = 0; i < size; ++i) {
    Step& step = steps.emplace_back(Step{program.code[i], 0, last_use[i] == size});
    if (step.instruction.op == Op::product || step.instruction.op == Op::scalar) continue;
    auto free = std::find_if(busy_until.begin(), busy_until.end(),
                             [i](std::size_t use) { return use <= i; });
    if (free == busy_until.end()) free = busy_until.insert(free, 0);
    *free = last_use[i];
    step.slot = static_cast<int>(free - busy_until.begin());
  }
  slots = static_cast<int>(busy_until.size());
}

Epilogue::Epilogue(const Kernels& kernels, const EpilogueLayout& layout, const Problem& problem,
                   Arena& arena)
    : kernels_(kernels),
      layout_(layout),
      problem_(problem),
      slots_(arena.take<float>(std::size_t{kTileRows} * kTileColumns * layout.slots)),
      scalars_(arena.take<float>(problem.scalars.size() * kTileColumns)),
      values_(arena.take<Rows>(layout.steps.size())),
      operands_(arena.take<Strided>(problem.operands.size())),
      outputs_(arena.take<Strided>(problem.outputs.size())) {}

void Epilogue::select(std::int64_t entry) {
  if (entry == entry_) return;
  if (entry_ < 0) {
    float* row = scalars_;
    for (const float scalar : problem_.scalars) {
      row = std::fill_n(row, kTileColumns, scalar);
    }
  }
  entry_ = entry;
  const auto locate = [&](const Matrix& m) { return batch_entry(m, problem_.batch, entry); };
  std::transform(problem_.operands.begin(), problem_.operands.end(), operands_, locate);
  std::transform(problem_.outputs.begin(), problem_.outputs.end(), outputs_, locate);
}

void Epilogue::prefetch(const Tile& tile, PrefetchList& list) const {
  const auto add = [&](const Strided& matrix) {
    // A repeated row is in the cache already.
    if (matrix.row_stride == 0 || matrix.column_stride != 1) return;
    list.add(Region::of(matrix.at(tile.row, tile.column), tile.rows, tile.columns));
  };
  std::for_each_n(operands_, problem_.operands.size(), add);
  std::for_each_n(outputs_, problem_.outputs.size(), add);
}

void Epilogue::apply(const Tile& tile, Rows product) {
  const std::vector<Result>& results = problem_.program.results;
  const std::size_t size = layout_.steps.size();
  // The last instruction can write its output itself: nothing after it reads an operand.
  const bool direct = results[0].instruction == size - 1 && in_place(outputs_[0], tile) &&
                      !arguments(layout_.steps.back().instruction).empty();

  for (std::size_t i = 0; i < size; ++i) {
    const EpilogueLayout::Step& step = layout_.steps[i];
    const auto& [op, args] = step.instruction;
    if (op == Op::product) {
      values_[i] = product;
    } else if (op == Op::scalar) {
      values_[i] = {scalars_ + std::int64_t{args[0]} * kTileColumns, 0};
    } else if (op == Op::operand) {
      values_[i] = read(step, tile);
    } else {
      const Rows result =
          direct && i == size - 1
              ? Rows{outputs_[0].at(tile.row, tile.column).floats(), outputs_[0].row_stride}
              : slot(step.slot);
      kernels_.operations[static_cast<int>(op)](step.instruction, values_, result, tile.rows,
                                                tile.columns);
      values_[i] = result;
    }
  }

  for (std::size_t i = direct ? 1 : 0; i < results.size(); ++i) {
    kernels_.store(values_[results[i].instruction], tile.rows, tile.columns,
                   outputs_[i].at(tile.row, tile.column));
  }
}

Rows Epilogue::slot(int index) const {
  return {slots_ + std::int64_t{index} * kTileRows * kTileColumns, kTileColumns};
}

Rows Epilogue::read(const EpilogueLayout::Step& step, const Tile& tile) const {
  const Strided operand = operands_[step.instruction.args[0]].at(tile.row, tile.column);
  // An operand that is itself a result is copied, because an earlier output may overwrite it.
  if (in_place(operand, tile) && !step.is_result) return {operand.floats(), operand.row_stride};

  const Rows copy = slot(step.slot);
  if (operand.row_stride != 0) {
    kernels_.load(operand, tile.rows, tile.columns, copy);
    return copy;
  }
  // The slot's last row, which an instruction that reuses the slot overwrites last.
  const Rows repeated = {copy.data + (kTileRows - 1) * copy.stride, 0};
  kernels_.load(operand, 1, tile.columns, repeated);
  return repeated;
}

bool Epilogue::in_place(const Strided& matrix, const Tile& tile) const {
  return matrix.has_float_rows() && (tile.columns & (kernels_.lanes - 1)) == 0;
}

}  // namespace sateen::detail::cpu
