// Computes relu(x @ w.T + bias) * scale in one pass on the CPU, and checks the result.
#include <sateen/sateen.h>

#include <array>
#include <iostream>

int main() {
  namespace st = sateen;
  constexpr st::DType kFloat = st::DType::float32;

  const std::array<float, 6> x_data = {1, 2, 3, 4, 5, 6};
  const std::array<float, 6> w_data = {1, 0, 1, 0, -1, 0};
  const std::array<float, 2> bias_data = {0.5F, 3};
  const std::array<float, 2> scale_data = {2, 10};
  std::array<float, 4> out_data = {};

  const st::TensorView x(x_data.data(), kFloat, {2, 3});
  const st::TensorView w(w_data.data(), kFloat, {2, 3});
  const st::TensorView bias(bias_data.data(), kFloat, {2});
  const st::TensorView scale(scale_data.data(), kFloat, {2});
  const st::TensorView out(out_data.data(), kFloat, {2, 2});

  const st::PackedWeight packed = st::pack(w);
  const st::Options options{.epilogue = st::relu(st::acc) * st::load(scale)};
  st::linear(x, packed, bias, out, options);

  std::cout << st::explain_linear(x, packed, bias, out, options).config << ':';
  for (const float value : out_data) std::cout << ' ' << value;
  std::cout << '\n';
  return out_data == std::array<float, 4>{9, 10, 21, 0} ? 0 : 1;
}
