#include "cpu/epilogue/epilogue.h"

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/sparse/prune.h"

namespace sateen::detail::cpu {
namespace {

std::span<const std::uint16_t> arguments(const Instruction& instruction) {
  return std::span(instruction.args).first(info(instruction.op).arity);
}

/// A slot has the spare vector that `load_stack` asks for.
constexpr std::int64_t kSlotFloats = kTallTileSize + kMaxLanes;

/// A repeated row goes in its slot's last, which an instruction that reuses the slot overwrites
/// last.
Rows as_one_row(Rows slot, const Tile& tile) {
  return {slot.data + (std::max(tile.rows, kTileRows) - 1) * slot.stride, 0};
}

std::int64_t offset_of(const Matrix& matrix, const Tile& tile) {
  return tile.row * matrix.row_stride + tile.column * matrix.column_stride;
}

Strided strides_of(const Matrix& matrix) {
  return {nullptr, matrix.dtype, matrix.row_stride, matrix.column_stride};
}

/// Follows the result back to the product.
std::optional<EpilogueLayout::Simple> as_simple(const Program& program) {
  if (program.results.size() != 1 || program.results[0].reduction != Reduction::none) return {};
  EpilogueLayout::Simple simple;
  Instruction last = program.code[program.results[0].instruction];
  const auto is_scalar = [&](std::uint16_t at) { return program.code[at].op == Op::scalar; };
  while (last.op != Op::relu && !arguments(last).empty() &&
         std::ranges::all_of(arguments(last).subspan(1), is_scalar)) {
    simple.activation.insert(simple.activation.begin(), last);
    last = program.code[last.args[0]];
  }
  simple.relu = last.op == Op::relu;
  if (simple.relu) last = program.code[last.args[0]];
  while (last.op == Op::add && simple.addends.size() < Finish::kMaxAddends) {
    Instruction addend = program.code[last.args[1]];
    last = program.code[last.args[0]];
    if (last.op == Op::operand) std::swap(last, addend);
    if (addend.op != Op::operand) return {};
    simple.addends.insert(simple.addends.begin(), addend.args[0]);
  }
  return last.op == Op::product ? std::optional(simple) : std::nullopt;
}

}  // namespace

EpilogueLayout::EpilogueLayout(const Program& program) : simple(as_simple(program)) {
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

Epilogue::Epilogue(const Kernels& kernels, const EpilogueLayout& layout, const ProblemBase& problem,
                   const Partition& parts, const Reductions& reductions, int longest_row,
                   Arena& arena)
    : kernels_(kernels),
      layout_(layout),
      problem_(problem),
      parts_(parts),
      reductions_(reductions.all()),
      longest_row_(longest_row),
      slots_(arena.take<float>(kSlotFloats * layout.slots)),
      scalars_(arena.take<float>(problem.scalars.size() * longest_row)),
      values_(arena.take<Rows>(layout.steps.size())),
      operands_(arena.take<Strided>(problem.operands.size())),
      outputs_(arena.take<Strided>(problem.outputs.size())),
      indices_(arena.take<std::int64_t>(problem.indices.size())) {}

void Epilogue::start(std::int64_t task) {
  for (std::size_t i = 0; i < reductions_.size(); ++i) {
    partials_[i] = reductions_[i].copy(parts_.position(task));
  }
}

void Epilogue::select(std::int64_t entry) {
  if (entry == entry_) return;
  if (entry_ < 0) {
    float* row = scalars_;
    for (const float scalar : problem_.scalars) row = std::fill_n(row, longest_row_, scalar);
  }
  entry_ = entry;
  const auto locate = [&](const Matrix& matrix) { return parts_.batch.at(matrix, entry); };
  const auto offset = [&](const Matrix& matrix) { return parts_.batch.offset(matrix, entry); };
  std::transform(problem_.operands.begin(), problem_.operands.end(), operands_, locate);
  std::transform(problem_.outputs.begin(), problem_.outputs.end(), outputs_, locate);
  std::transform(problem_.indices.begin(), problem_.indices.end(), indices_, offset);
  for (std::size_t i = 0; i < reductions_.size(); ++i) {
    partial_offsets_[i] = offset(reductions_[i].layout);
  }
}

void Epilogue::prefetch(const Tile& tile, PrefetchList& list) const {
  if (tile.entries > 0) {
    // A stack is multiplied faster than memory answers, so fetch for the one that follows.
    const auto add = [&](const std::vector<Matrix>& matrices, const Strided* entry) {
      for (const Matrix& matrix : matrices)
        list.add_next(stack(matrix, entry++->at(tile.row, 0), tile));
    };
    add(problem_.operands, operands_);
    return add(problem_.outputs, outputs_);
  }
  const auto add = [&](const Strided& matrix) {
    // A repeated row is in the cache already.
    if (matrix.row_stride == 0 || matrix.column_stride != 1) return;
    list.add(Region::of(matrix.at(tile.row, tile.column), tile.rows, tile.columns));
  };
  std::for_each_n(operands_, problem_.operands.size(), add);
  std::for_each_n(outputs_, problem_.outputs.size(), add);
}

bool Epilogue::delegate(Tile tile, Finish& finish) const {
  if (!layout_.simple || problem_.parts > 1 || problem_.outputs[0].sparse) return false;
  // The loops can then end a row within a vector. An activation's pass cannot.
  if (kernels_.masks_memory && layout_.simple->activation.empty())
    tile.columns = static_cast<int>(round_up(tile.columns, kernels_.lanes));
  finish.count = 0;
  for (const int operand : layout_.simple->addends) {
    const Rows addend = in_place(problem_.operands[operand], operands_[operand], tile);
    if (addend.data == nullptr) return false;
    finish.addends[finish.count++] = addend;
  }
  finish.relu = layout_.simple->relu;
  finish.out = in_place(problem_.outputs[0], outputs_[0], tile);
  return finish.out.data != nullptr;
}

void Epilogue::complete(const Tile& tile, const Finish& finish) {
  for (const Instruction& instruction : layout_.simple->activation) {
    for (const std::uint16_t at : arguments(instruction)) {
      const Instruction& source = layout_.steps[at].instruction;
      values_[at] = source.op == Op::scalar ? scalar(source) : finish.out;
    }
    kernels_.operations[static_cast<int>(instruction.op)](instruction, values_, finish.out,
                                                          tile.rows, tile.columns);
  }
}

Rows Epilogue::plain_output(const Tile& tile) const {
  const auto& simple = layout_.simple;
  if (!simple || !simple->addends.empty() || simple->relu || !simple->activation.empty()) return {};
  const Strided out = outputs_[0].at(tile.row, tile.column);
  return out.has_float_rows() ? Rows{out.floats(), out.row_stride} : Rows{};
}

void Epilogue::apply(const Tile& tile, const Products& products) {
  const std::vector<Result>& results = problem_.program.results;
  const std::size_t size = layout_.steps.size();
  const int rows = tile.entries > 0 ? 1 : tile.rows;
  const int columns = tile.entries > 0 ? tile.entries * tile.rows * tile.columns : tile.columns;
  // The last instruction can write its output itself: nothing after it reads an operand.
  Rows direct;
  if (results[0].instruction == size - 1 && results[0].reduction == Reduction::none &&
      !arguments(layout_.steps.back().instruction).empty()) {
    direct = in_place(problem_.outputs[0], outputs_[0], tile);
  }

  for (std::size_t i = 0; i < size; ++i) {
    const EpilogueLayout::Step& step = layout_.steps[i];
    const auto& [op, args] = step.instruction;
    if (op == Op::product) {
      values_[i] = products[args[0]];
    } else if (op == Op::scalar) {
      values_[i] = scalar(step.instruction);
    } else if (op == Op::operand) {
      values_[i] = read(step, tile);
    } else if (op == Op::index) {
      values_[i] = count(step, tile);
    } else {
      values_[i] = direct.data != nullptr && i == size - 1 ? direct : slot(step.slot, tile);
      kernels_.operations[static_cast<int>(op)](step.instruction, values_, values_[i], rows,
                                                columns);
    }
  }

  for (int i = direct.data != nullptr ? 1 : 0; i < std::ssize(results); ++i) {
    if (results[i].reduction == Reduction::none) write(i, values_[results[i].instruction], tile);
  }
  for (int i = 0; i < std::ssize(reductions_); ++i) reduce(i, tile);
}

Rows Epilogue::scalar(const Instruction& instruction) const {
  return {scalars_ + std::int64_t{instruction.args[0]} * longest_row_, 0};
}

Rows Epilogue::slot(int index, const Tile& tile) const {
  const bool tall = tile.rows > kTileRows && tile.entries == 0;
  return {slots_ + index * kSlotFloats, tall ? tall_pitch(tile.columns) : kTileColumns};
}

Stack Epilogue::stack(const Matrix& matrix, const Strided& first, const Tile& tile) const {
  return {first, parts_.batch.step(matrix), tile.entries, tile.rows, tile.columns};
}

inline Rows Epilogue::in_place(const Matrix& matrix, const Strided& entry, const Tile& tile) const {
  if (entry.dtype != DType::float32) return {};
  const Strided first = entry.at(tile.row, tile.column);
  const auto whole_vectors = [&](int count) { return (count & (kernels_.lanes - 1)) == 0; };
  if (tile.entries > 0) {
    const Stack all = stack(matrix, first, tile);
    return all.spacing() == 1 && whole_vectors(all.size()) ? Rows{first.floats(), 0} : Rows{};
  }
  if (first.column_stride != 1 || !whole_vectors(tile.columns)) return {};
  return {first.floats(), first.row_stride};
}

inline Rows Epilogue::read(const EpilogueLayout::Step& step, const Tile& tile) const {
  const Matrix& matrix = problem_.operands[step.instruction.args[0]];
  const Strided& entry = operands_[step.instruction.args[0]];
  // An operand that is itself a result is copied, because an earlier output may overwrite it.
  if (const Rows rows = in_place(matrix, entry, tile); rows.data != nullptr && !step.is_result) {
    return rows;
  }

  const Strided operand = entry.at(tile.row, tile.column);
  Rows copy = slot(step.slot, tile);
  if (tile.entries > 0) {
    load_stack(kernels_, stack(matrix, operand, tile), copy.data);
    return copy;
  }
  if (operand.row_stride == 0) copy = as_one_row(copy, tile);
  kernels_.load(operand, copy.stride == 0 ? 1 : tile.rows, tile.columns, copy);
  return copy;
}

Rows Epilogue::count(const EpilogueLayout::Step& step, const Tile& tile) const {
  const Matrix& matrix = problem_.indices[step.instruction.args[0]];
  const std::int64_t first = indices_[step.instruction.args[0]] + offset_of(matrix, tile);
  Rows values = slot(step.slot, tile);
  if (tile.entries > 0) {
    float* to = values.data;
    stack(matrix, strides_of(matrix), tile).for_each([&](std::int64_t offset) {
      *to++ = static_cast<float>(first + offset);
    });
    return values;
  }
  if (matrix.row_stride == 0) values = as_one_row(values, tile);
  for (int row = 0; row < (values.stride == 0 ? 1 : tile.rows); ++row) {
    kernels_.count(first + row * matrix.row_stride, matrix.column_stride, tile.columns,
                   values.data + row * values.stride);
  }
  return values;
}

void Epilogue::write(int output, Rows values, const Tile& tile) const {
  if (const Matrix& matrix = problem_.outputs[output]; matrix.sparse) {
    const SparseLayout layout(matrix);
    const std::int64_t first = parts_.batch.offset(matrix, entry_) + offset_of(matrix, tile);
    for (int row = 0; row < tile.rows; ++row) {
      prune_piece(kernels_, values.data + row * values.stride, tile.columns, matrix.dtype,
                  layout.row(first + row * matrix.row_stride), tile.column);
    }
    return;
  }
  const Strided to = outputs_[output].at(tile.row, tile.column);
  if (tile.entries == 0) return kernels_.store(values, tile.rows, tile.columns, to);
  store_stack(kernels_, values.data, stack(problem_.outputs[output], to, tile));
}

void Epilogue::reduce(int reduction, const Tile& tile) const {
  const Reductions::Partials& partials = reductions_[reduction];
  const Matrix& layout = partials.layout;
  const Kernels::Reduce run = kernels_.reductions[static_cast<int>(partials.kind)];
  const Rows values = values_[problem_.program.results[partials.output].instruction];
  double* const to = partials_[reduction] + partial_offsets_[reduction] + offset_of(layout, tile);
  if (tile.entries == 0) {
    return run(values, tile.rows, tile.columns, to, layout.row_stride, layout.column_stride);
  }
  const Stack all = stack(layout, strides_of(layout), tile);
  if (const auto step = all.spacing()) return run(values, 1, all.size(), to, 0, *step);
  for (int entry = 0; entry < tile.entries; ++entry) {
    run({values.data + entry * tile.rows * tile.columns, tile.columns}, tile.rows, tile.columns,
        to + entry * all.entry_stride, layout.row_stride, layout.column_stride);
  }
}

}  // namespace sateen::detail::cpu
