#include "cuda/jit/source.h"

#include <algorithm>
#include <cctype>

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

std::string expression(const ProblemBase& problem, const Instruction& instruction) {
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

std::string epilogue(const ProblemBase& problem) {
  const bool precise = std::ranges::any_of(
      problem.outputs, [](const Matrix& output) { return output.dtype == DType::float32; });
  const auto& rounding = problem.outputs[0].rounding;
  const bool fp8 = rounding && rounding->format == QuantizedFormat::fp8;
  std::string text =
      concat("  using Math = Operations<", precise ? "true" : "false", fp8 ? ", true" : "", ">;\n",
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

std::string constant(std::string_view name, auto value) {
  return concat("  static constexpr int ", name, " = ", value, ";\n");
}

std::string constants(const KernelConfig& config, const ProblemBase& problem, DType input,
                      const Settings& more) {
  const bool wide = config.wide_indices;
  std::string text = concat("  using Index = ", wide ? "i64" : "int", ";\n",
                            "  using UnsignedIndex = ", wide ? "u64" : "u32", ";\n",
                            "  static constexpr Type kInput = Type::", input, ";\n");
  const auto define = [&text](std::string_view name, auto value) { text += constant(name, value); };
  define("kThreads", std::max(config.most_threads, config.launch.threads));
  if (config.most_threads == 0) define("kSharedBytes", config.launch.shared_bytes);
  define("kGroupStores", config.group_stores);
  define("kWarpColumns", config.warp_columns);
  for (const auto& [name, value] : config.settings) define(name, value);
  for (const auto& [name, value] : more) define(name, value);
  define("kBatchAxes", problem.batch.size());
  return text;
}

/// "WgmmaAttention" for "wgmma_attention".
std::string camel_case(std::string_view name) {
  std::string text;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (name[i] == '_') continue;
    text += i == 0 || name[i - 1] == '_' ? static_cast<char>(std::toupper(name[i])) : name[i];
  }
  return text;
}

}  // namespace

std::string epilogue_members(std::span<const kernels::Port> ports, const ProblemBase& problem) {
  std::string text = constant("kOutputs", problem.outputs.size()) +
                     constant("kOperands", problem.operands.size() + problem.indices.size()) +
                     constant("kParts", problem.parts) +
                     constant("kScalars", problem.scalars.size()) +
                     "  static constexpr Port kPorts[] = {\n";
  for (const kernels::Port& port : ports) {
    text += concat("      {Type(", static_cast<int>(port.type), "), Access(",
                   static_cast<int>(port.access), "), ", port.early, ", Combine(",
                   static_cast<int>(port.combine), "), ", port.transposed, "},\n");
  }
  return text + "  };\n" + epilogue(problem);
}

Source kernel_source(const KernelConfig& config, const ProblemBase& problem, JobType job,
                     DType input, const Settings& more, std::string_view members) {
  const std::string_view file = config.kernel.empty() ? config.family : config.kernel;
  const std::string name = concat("sateen_", file);
  const std::string kernel = camel_case(file) + "Kernel<Config>";
  return {name,
          concat("#include \"cuda/kernels/", config.folder, "/", file, "_kernel.cuh\"\n",
                 "using namespace sateen::kernels;\n\nstruct Config {\n  using Job = ", job.name,
                 ";\n", constants(config, problem, input, more),
                 epilogue_members(config.ports, problem), members, "};\n",
                 "static_assert(sizeof(Arguments<Config>) == ", job.argument_bytes(problem),
                 ");\n\n", "extern \"C\" __global__ void __launch_bounds__(Config::kThreads, ",
                 config.blocks_per_multiprocessor, ")\n", name, "(const __grid_constant__ ", kernel,
                 "::Maps maps,\n", "    const __grid_constant__ Arguments<Config> args) {\n  ",
                 kernel, "::run(args, maps);\n}\n")};
}

}  // namespace sateen::detail::cuda
