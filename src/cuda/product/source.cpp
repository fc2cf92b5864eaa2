#include "cuda/product/source.h"

#include <algorithm>
#include <cctype>

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

std::string expression(const Problem& problem, const Instruction& instruction) {
  if (instruction.op == Op::product) return concat("product[", instruction.args[0], "]");
  if (instruction.op == Op::index)
    return concat("operands[", problem.operands.size() + instruction.args[0], "]");
  if (instruction.op == Op::operand) return concat("operands[", instruction.args[0], "]");
  if (instruction.op == Op::scalar) return concat("scalars[", instruction.args[0], "]");
  const bool scalar_power =
      instruction.op == Op::power && problem.program.code[instruction.args[1]].op == Op::scalar;
  std::string call = concat("Math::", info(instruction.op).name, scalar_power ? "<true>(" : "(");
  for (int i = 0; i < info(instruction.op).arity; ++i) {
    call += concat(i > 0 ? ", v" : "v", instruction.args[i]);
  }
  return call + ")";
}

std::string epilogue(const Problem& problem) {
  const bool precise = std::ranges::any_of(
      problem.outputs, [](const Matrix& output) { return output.dtype == DType::float32; });
  std::string text =
      concat("  using Math = Operations<", precise ? "true" : "false", ">;\n",
             "  static SATEEN_INLINE void apply(const float* product, const float* operands,\n"
             "                                  const float* scalars, float* results) {\n");
  const Program& program = problem.program;
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    text += concat("    const float v", i, " = ", expression(problem, program.code[i]), ";\n");
  }
  for (std::size_t i = 0; i < program.results.size(); ++i) {
    text += concat("    results[", i, "] = v", program.results[i].instruction, ";\n");
  }
  return text + "  }\n";
}

std::string constants(const Schedule& schedule, const Problem& problem) {
  const bool wide = schedule.wide_indices;
  std::string text = concat("  using Index = ", wide ? "i64" : "int", ";\n",
                            "  using UnsignedIndex = ", wide ? "u64" : "u32", ";\n",
                            "  static constexpr Type kInput = Type::", problem.a.dtype, ";\n");
  const auto define = [&text](std::string_view name, auto value) {
    text += concat("  static constexpr int ", name, " = ", value, ";\n");
  };
  define("kThreads", std::max(schedule.most_threads, schedule.launch.threads));
  if (schedule.most_threads == 0) define("kSharedBytes", schedule.launch.shared_bytes);
  const Matrix& a = schedule.swapped ? problem.b : problem.a;
  define("kGroupStores", schedule.group_stores);
  define("kSparseA", a.sparse.has_value());
  define("kSparseB", (schedule.swapped ? problem.a : problem.b).sparse.has_value());
  define("kGathers", a.sparse && a.sparse->pattern.gathers() && !schedule.widens);
  define("kConv", problem.conv.has_value());
  define("kDilatesInput", problem.conv && problem.conv->dilates_input());
  define("kWarpColumns", schedule.warp_columns);
  define("kTransposeA", schedule.feeds[0].transposed);
  define("kTransposeB", schedule.feeds[1].transposed);
  for (const auto& [name, value] : schedule.settings) define(name, value);
  define("kBatchAxes", problem.batch.size());
  define("kFixedAxes", schedule.fixed_axes);
  define("kOutputs", problem.outputs.size());
  define("kOperands", problem.operands.size() + problem.indices.size());
  define("kParts", problem.parts);
  define("kScalars", problem.scalars.size());

  text += "  static constexpr Port kPorts[] = {\n";
  for (const kernels::Port& port : schedule.ports) {
    text += concat("      {Type(", static_cast<int>(port.type), "), Access(",
                   static_cast<int>(port.access), "), ", port.early, ", Combine(",
                   static_cast<int>(port.combine), "), ", port.transposed, "},\n");
  }
  return text + "  };\n";
}

}  // namespace

Source product_source(const Schedule& schedule, const Problem& problem) {
  const std::string name = concat("sateen_", schedule.family);
  std::string kernel = concat(schedule.family, "Kernel<Config>");
  kernel[0] = static_cast<char>(std::toupper(kernel[0]));
  return {name, concat("#include \"cuda/kernels/", schedule.folder, "/", schedule.family,
                       "_kernel.cuh\"\n", "using namespace sateen::kernels;\n\nstruct Config {\n",
                       constants(schedule, problem), epilogue(problem), "};\n\n",
                       "extern \"C\" __global__ void __launch_bounds__(Config::kThreads, ",
                       schedule.blocks_per_multiprocessor, ")\n", name, "(const __grid_constant__ ",
                       kernel, "::Maps maps,\n",
                       "    const __grid_constant__ Arguments<Config> args) {\n  ", kernel,
                       "::run(args, maps);\n}\n")};
}

}  // namespace sateen::detail::cuda
