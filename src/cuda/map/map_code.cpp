#include "cuda/map/map_code.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

using Code = Map::Code;

constexpr int kMapThreads = 128;
constexpr int kMostReducingThreads = 512;
constexpr std::int64_t kNarrowIndices = 1 << 30;

/// Whether 32 bits hold every count and every part of an offset that the coordinates give.
bool is_narrow(const Map& map) {
  const auto fits = [&](const Map::Array& array) {
    std::int64_t span = 0;
    for (int axis = 0; axis < map.extents.size(); ++axis) {
      span += std::abs(array.strides[axis]) * map.extents[axis];
    }
    return span < kNarrowIndices;
  };
  return map.extents.product() < kNarrowIndices && fits(map.output) &&
         std::ranges::all_of(map.arrays, fits);
}

bool has_vectors(const Map& map, const Map::Array& array, int width) {
  if (width == 1 || !is_floating(array.dtype) || array.strides[map.inner] != 1) return false;
  const int piece = std::min(width, 16 / size_of(array.dtype));
  for (int axis = 0; axis < map.extents.size(); ++axis) {
    if (axis != map.inner && array.strides[axis] % piece != 0) return false;
  }
  return array.granule % piece == 0 &&
         reinterpret_cast<std::uintptr_t>(array.data) % (1UL * piece * size_of(array.dtype)) == 0;
}

/// 16 bytes of the narrowest array that can move so.
int width_for(const Map& map) {
  if (map.code[map.result].integer ||
      (map.output_offset != Map::kNone && map.varies_along(map.inner)[map.output_offset]))
    return 1;
  for (const int width : {8, 4, 2}) {
    const auto gains = [&](const Map::Array& array) {
      return width * size_of(array.dtype) <= 16 && has_vectors(map, array, width);
    };
    if (map.extents[map.inner] % width != 0) continue;
    if (gains(map.output) || std::ranges::any_of(map.arrays, gains)) return width;
  }
  return 1;
}

const char* integer_type(DType dtype) {
  return dtype == DType::int64 ? "i64" : dtype == DType::int32 ? "int" : "u8";
}

class MapWriter {
 public:
  MapWriter(const Gpu& gpu, const Map& map)
      : gpu_(gpu),
        map_(map),
        narrow_(is_narrow(map)),
        width_(width_for(map)),
        varies_(width_ > 1 ? map.varies_along(map.inner) : std::vector<bool>(map.code.size())) {}

  MapCode write() && {
    Dims counts = map_.extents;
    counts[map_.inner] /= width_;
    const std::int64_t places = Dims(counts.begin(), counts.begin() + map_.kept).product();
    const Launch launch = plan_launch(counts, places);
    std::string compute;
    for (int i = 0; i < std::ssize(map_.code); ++i) compute += statement(i);
    compute += each(concat("values[i] = ", name(map_.result)));
    if (map_.output_offset != Map::kNone) {
      compute += each(concat("offsets[i] = ", name(map_.output_offset)));
    }
    const std::string store = store_statement();
    std::string text =
        concat(constants(), "  struct Arguments {\n", wide_.fields, small_.fields, "  };\n",
               "  static SATEEN_INLINE Value combine(Value a, Value b) { return ", combination(),
               "; }\n  static SATEEN_INLINE void compute(const Arguments& args, const Index* at,",
               " Value (&values)[kWidth], i64* offsets) {\n", compute,
               "  }\n  static SATEEN_INLINE void store(const Arguments& args, const Index* at,",
               " Value (&values)[kWidth], const i64* offsets) {\n", store, "  }\n");
    std::vector<std::byte> arguments = std::move(wide_.bytes);
    arguments.insert(arguments.end(), small_.bytes.begin(), small_.bytes.end());
    arguments.resize(round_up(std::ssize(arguments), 8));
    return {std::move(text), std::move(arguments),
            launch,          reduces() ? kMostReducingThreads : kMapThreads,
            places,          width_};
  }

 private:
  /// Members of one size, so that there is no padding between them.
  struct Members {
    std::string fields;
    std::vector<std::byte> bytes;
    int count = 0;
  };

  [[nodiscard]] bool reduces() const { return map_.combine != Combine::none; }

  template <class T>
  std::string argument(std::string_view type, const T& value, std::string field = {}) {
    Members& members = sizeof(T) == 8 ? wide_ : small_;
    if (field.empty()) field = concat(sizeof(T) == 8 ? "w" : "s", members.count++);
    members.fields += concat("    ", type, " ", field, ";\n");
    append(members, value);
    return "args." + field;
  }
  static void append(Members& members, const auto& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    members.bytes.insert(members.bytes.end(), bytes.begin(), bytes.end());
  }
  std::string index_argument(std::int64_t value, const std::string& field = {}) {
    return narrow_ ? argument("Index", static_cast<std::int32_t>(value), field)
                   : argument("Index", value, field);
  }

  Launch plan_launch(const Dims& counts, std::int64_t places) {
    const std::int64_t terms = counts.product() / places;
    index_argument(counts[0], concat("extents[", counts.size(), "]"));
    for (int axis = 1; axis < counts.size(); ++axis) {
      narrow_ ? append(small_, static_cast<std::int32_t>(counts[axis]))
              : append(wide_, counts[axis]);
    }
    index_argument(places, "places");
    if (!reduces())
      return {{static_cast<unsigned>(ceil_div(places, kMapThreads)), 1, 1}, kMapThreads};

    // Enough lanes to fill the card, and to read whole lines where they run along the terms.
    // Otherwise neighbouring places share at least 64 bytes.
    const bool along_terms = map_.inner >= map_.kept;
    const auto floor = [](std::int64_t x) {
      return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::max(x, 1L))));
    };
    const int most =
        std::min(floor(std::min<std::int64_t>(terms, kMostReducingThreads)),
                 kMostReducingThreads / (along_terms ? 1 : std::min(4, floor(places))));
    const std::int64_t wanted = std::min(2048L * gpu_.multiprocessors / places, terms / 2);
    const int lanes = std::min(most, floor(std::max(wanted, along_terms ? 32L : 1L)));
    const int together =
        std::max(kMapThreads / lanes, along_terms ? 1 : std::min(4, floor(places)));
    index_argument(terms, "terms");
    argument("u32", lanes, "lanes");
    argument("u32", together, "together");
    return {{static_cast<unsigned>(ceil_div(places, together)), 1, 1},
            lanes * together,
            lanes * together * std::max(8, 4 * width_)};
  }

  [[nodiscard]] std::string constants() const {
    const bool precise = size_of(map_.output.dtype) != 2;
    std::string text = concat(
        "  using Index = ", narrow_ ? "int" : "i64", ";\n  using Count = ", narrow_ ? "u32" : "u64",
        ";\n  using Value = ", map_.code[map_.result].integer ? "i64" : "float",
        ";\n  using Math = Operations<", precise,
        ">;\n  static constexpr int kAxes = ", map_.extents.size(), ", kKept = ", map_.kept,
        ", kInner = ", map_.inner, ", kWidth = ", width_, ", kReduces = ", reduces(), ";\n");
    std::array<bool, kIntegerOperations.size()> defined = {};
    for (const Map::Instruction& instruction : map_.code) {
      if (instruction.code != Code::integral || std::exchange(defined[instruction.which], true)) {
        continue;
      }
      const IntegerOpInfo& op = kIntegerOperations[instruction.which];
      text += concat("  static SATEEN_INLINE i64 integer_", op.name, "(i64 a, i64 b) { return ",
                     op.expression, "; }\n");
    }
    return text;
  }

  [[nodiscard]] const char* combination() const {
    switch (map_.combine) {
      case Combine::max:
        return "larger(a, b)";
      case Combine::min:
        return "smaller(a, b)";
      case Combine::product:
        return "a * b";
      default:
        return "a + b";
    }
  }

  static std::string each(const std::string& statement) {
    return concat("#pragma unroll\n    for (int i = 0; i < kWidth; ++i) ", statement, ";\n");
  }
  [[nodiscard]] std::string name(int i) const { return concat("v", i, varies_[i] ? "[i]" : ""); }

  /// The sum of the coordinates times the strides, for neighbour i if `neighbours`.
  std::string along(const Dims& strides, bool wide, bool neighbours) {
    std::string sum = "0";
    for (int axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis] == 0) continue;
      sum += concat(" + (at[", axis, axis == map_.inner && neighbours ? "] + i) * " : "]) * ",
                    wide ? argument("i64", strides[axis]) : index_argument(strides[axis]));
    }
    return sum;
  }

  std::string address(const Map::Array& array, const std::string& offset, bool neighbours) {
    const std::string data = argument("char*", array.data);
    return concat(data, " + (i64(", along(array.strides, false, neighbours), ")",
                  offset.empty() ? "" : " + ", offset, ") * ", size_of(array.dtype));
  }

  std::string statement(int i) {
    const Map::Instruction& instruction = map_.code[i];
    const std::string declaration = concat("    ", instruction.integer ? "i64" : "float", " v", i);
    if (!varies_[i]) return concat(declaration, " = ", expression(instruction, false), ";\n");
    const int offset = instruction.args[0];
    if (instruction.code == Code::load && (offset == Map::kNone || !varies_[offset])) {
      if (const auto& array = map_.arrays[instruction.which]; has_vectors(map_, array, width_)) {
        return concat(declaration, "[kWidth];\n    load_vector<Type::", array.dtype, ">(v", i, ", ",
                      address(array, offset == Map::kNone ? "" : name(offset), false), ");\n");
      }
    }
    return concat(declaration, "[kWidth];\n",
                  each(concat(name(i), " = ", expression(instruction, true))));
  }

  std::string expression(const Map::Instruction& instruction, bool neighbours) {
    std::string args;
    for (const int arg : instruction.args) {
      if (arg != Map::kNone) args += concat(args.empty() ? "" : ", ", name(arg));
    }
    const int which = instruction.which;
    switch (instruction.code) {
      case Code::number:
        return argument("float", map_.numbers[which]);
      case Code::affine: {
        const std::string base = argument("i64", map_.affines[which].base);
        return concat(base, " + ", along(map_.affines[which].strides, true, neighbours));
      }
      case Code::load:
        return element(map_.arrays[which].dtype, address(map_.arrays[which], args, neighbours));
      case Code::floating:
        return concat("Math::", kOperations[which].name, "(", args, ")");
      case Code::integral:
        return concat("integer_", kIntegerOperations[which].name, "(", args, ")");
      case Code::select:
        return concat(name(instruction.args[0]), " != 0.0f ? ", name(instruction.args[1]), " : ",
                      name(instruction.args[2]));
      case Code::to_float:
        return concat("float(", args, ")");
      case Code::to_integer:
        return concat(args, " == ", args, " ? __float2ll_rz(", args, ") : 0");
      case Code::check:
        break;
    }
    const std::string fault = argument("int*", map_.fault);
    return concat(args, " != 0.0f ? 1.0f : (*", fault, " = ", argument("int", which), ", 0.0f)");
  }

  static std::string element(DType dtype, const std::string& address) {
    if (is_integer(dtype)) {
      return concat("*reinterpret_cast<const ", integer_type(dtype), "*>(", address, ")");
    }
    const std::string type = dtype == DType::boolean ? "boolean" : to_string(dtype);
    return concat("to_float<Type::", type, ">(load_bits<Type::", type, ">(", address, "))");
  }

  std::string store_statement() {
    const Map::Array& out = map_.output;
    const bool scatters = map_.output_offset != Map::kNone;
    std::string text;
    if (map_.combine == Combine::sum && is_floating(out.dtype)) {
      text = each("values[i] *= " + argument("float", map_.scale));
    }
    if (has_vectors(map_, out, width_)) {
      return concat(text, scatters ? "    if (offsets[0] >= 0)" : "",
                    "    store_vector<Type::", out.dtype, ">(",
                    address(out, scatters ? "offsets[0]" : "", false), ", values);\n");
    }
    const std::string to = address(out, scatters ? "offsets[i]" : "", true);
    const std::string store =
        is_floating(out.dtype)
            ? concat("store_element<Type::", out.dtype, ">(", to, ", values[i])")
            : concat("*reinterpret_cast<", integer_type(out.dtype), "*>(", to, ") = values[i]",
                     out.dtype == DType::boolean ? " != 0.0f" : "");
    return text + each(concat(scatters                  ? "if (offsets[i] >= 0) "
                              : map_.inner >= map_.kept ? "if (i == 0) "
                                                        : "",
                              store));
  }

  const Gpu& gpu_;
  const Map& map_;
  bool narrow_;
  int width_;
  /// Whether an instruction has a value for each neighbour.
  std::vector<bool> varies_;
  Members wide_;
  Members small_;
};

}  // namespace

MapCode map_code(const Gpu& gpu, const Map& map) { return MapWriter(gpu, map).write(); }

}  // namespace sateen::detail::cuda
