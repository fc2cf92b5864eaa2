#include "graph/fingerprint.h"

#include <bit>

namespace sateen::detail::graph {
namespace {

/// Two lanes of SplitMix64's mixing, which feed each other.
class Digest {
 public:
  [[nodiscard]] Fingerprint value() const { return lanes_; }

  void add(const auto&... parts) { (take(parts), ...); }

  void operator()(const op::Input& x) { add(x.index); }
  void operator()(const op::State& x) { add(x.first_value->serial()); }
  void operator()(const op::Weight& x) { add(x.stored->serial()); }
  void operator()(const op::Literal& x) {
    for (const char byte : x.array.bytes()) add(byte);
  }
  void operator()(const op::Quantized& x) {
    add(x.form.format, x.form.group_size, x.form.activations, x.form.activation_scale,
        x.form.two_of_four, x.form.has_zero_points, x.form.has_order);
  }
  void operator()(const op::Permute& x) { add(x.axes); }
  void operator()(const op::Slice& x) { add(x.axis, x.start, x.step); }
  void operator()(const op::Floating& x) { add(x.op); }
  void operator()(const op::Integral& x) { add(x.op); }
  void operator()(const op::Concat& x) { add(x.axis); }
  void operator()(const op::Gather& x) { add(x.axis, x.checked); }
  void operator()(const op::Scatter& x) { add(x.axis, x.checked); }
  void operator()(const op::Reduce& x) { add(x.combine, x.scale); }
  void operator()(const op::Conv& x) { add_window(x.conv); }
  void operator()(const op::ConvTranspose& x) { add_window(x.conv); }
  void operator()(const op::Attention& x) { add(x.causal, x.scale); }
  void operator()(const op::Normalize& x) { add(x.norm.centred, x.norm.eps); }
  void operator()(const op::MaxPool& x) { add(x.window.size, x.window.stride, x.window.padding); }
  template <class Kind>
  requires std::is_empty_v<Kind>
  void operator()(const Kind& /*kind*/) {}

 private:
  void add_window(const auto& conv) {
    add(conv.stride, conv.dilation, conv.groups, conv.algorithm);
    for (const Padding& padding : conv.padding) add(padding.before, padding.after);
  }

  template <class Part>
  void take(const Part& part) {
    if constexpr (requires { part.begin(); }) {
      take(part.size());
      for (const auto& each : part) take(each);
    } else if constexpr (std::is_floating_point_v<Part>) {
      take(std::bit_cast<std::uint64_t>(double{part}));
    } else {
      lanes_[0] = mixed(lanes_[0] + static_cast<std::uint64_t>(part)) + lanes_[1];
      lanes_[1] = mixed(lanes_[1] ^ lanes_[0]);
    }
  }

  static std::uint64_t mixed(std::uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  Fingerprint lanes_ = {};
};

}  // namespace

Fingerprint fingerprint_of(const Node& node, const Graph& graph) {
  Digest digest;
  digest.add(node.operation.index(), node.dtype, node.shape, node.inputs.size());
  std::visit(digest, node.operation);
  for (const Id input : node.inputs) digest.add(graph[input].fingerprint);
  if (node.fused) {
    digest.add(node.fused->operands, node.fused->parts, node.fused->scalars);
    for (const Instruction& step : node.fused->code) digest.add(step.op, step.args);
  }
  return digest.value();
}

}  // namespace sateen::detail::graph
