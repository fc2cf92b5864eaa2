#include "cuda/quant/code_storage.h"

#include "core/support.h"
#include "cuda/backend.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

using kernels::DecodeJob;

kernels::CodeLayout layout_on(const Gpu& gpu, const QuantizedForm& form) {
  return code_layout(form, multiplies_bytes(gpu, form));
}

class CudaQuantizedBackend final : public QuantizedBackend {
 public:
  [[nodiscard]] Quantized lay_out(const Codes& codes, Device device,
                                  const Context& context) const override {
    const std::vector<std::uint8_t> cells =
        to_cells(codes, layout_on(gpu(device.index), codes.form));
    const ContextScope scope(device.index);
    Quantized weight{device, codes.shape, codes.dtype, codes.form, {}};
    weight.form.bytes = cells.size();
    weight.storage =
        allocate_lasting(device.index, std::max<std::size_t>(cells.size(), 1), context);
    if (cells.empty()) return weight;
    check(driver().copy_from_host(weight.storage.get(), cells.data(), cells.size(), context.stream),
          kCopying);
    check(driver().synchronize_stream(context.stream), kCopying);
    return weight;
  }

  void read_back(const Quantized& weight, Codes& codes, const Context& context) const override {
    const ContextScope scope(weight.device.index);
    std::vector<std::uint8_t> cells(weight.form.bytes);
    if (cells.empty()) return;
    check(driver().copy_to_host(cells.data(), weight.storage.get(), cells.size(), context.stream),
          kCopying);
    check(driver().synchronize_stream(context.stream), kCopying);
    from_cells(cells, layout_on(gpu(weight.device.index), weight.form), codes);
  }

  void expand(const Quantized& weight, const TensorView& out,
              const Context& context) const override {
    const Gpu& device = gpu(weight.device.index);
    const ContextScope scope(device.index);
    const int size = size_of(out.dtype);
    Decoder(device, weight.form, out.dtype)
        .launch(weight.storage.get(), out.data, {out.strides[0] * size, out.strides[1] * size},
                true, context.stream);
  }

 private:
  static constexpr const char* kCopying = "copying a quantised weight";
};

}  // namespace

Source decode_source(QuantizedFormat format, bool two_of_four, bool in_matrices, DType out) {
  const CodeType& type = code_type(format);
  return job_source("decode", "cuda/kernels/quant/decode_kernel.cuh", "DecodeJob",
                    DecodeJob::kThreads,
                    concat("Code::", type.name, ", Type::", out, ", ", type.bits, ", ", two_of_four,
                           ", ", in_matrices));
}

Decoder::Decoder(const Gpu& gpu, const QuantizedForm& form, DType out)
    : gpu_(gpu), form_(form), layout_(layout_on(gpu, form)), out_(out) {}

const Kernel& Decoder::kernel() const {
  return load_once<decode_source>(gpu_, form_.format, form_.two_of_four, layout_.in_matrices != 0,
                                  out_);
}

void Decoder::launch(const void* storage, void* out, std::array<std::int64_t, 2> strides,
                     bool whole, void* stream) const {
  const CellOffsets offsets(form_, layout_);
  const auto* cells = static_cast<const char*>(storage);
  DecodeJob job{
      .layout = layout_,
      .cells = cells,
      .row_scales = whole ? reinterpret_cast<const float*>(cells + offsets.row_scales) : nullptr,
      .order =
          whole && form_.has_order ? reinterpret_cast<const int*>(cells + offsets.order) : nullptr,
      .rows = form_.rows,
      .columns = form_.columns,
      .out = static_cast<char*>(out),
      .row_stride = strides[0],
      .column_stride = strides[1]};
  const auto blocks =
      std::min<std::int64_t>(offsets.row_scales / layout_.cell_bytes(), 16L * gpu_.multiprocessors);
  std::array<void*, 1> arguments = {&job};
  kernel().launch({{static_cast<unsigned>(blocks), 1, 1}, DecodeJob::kThreads}, arguments.data(),
                  stream);
}

const QuantizedBackend& quantized_backend() {
  static const CudaQuantizedBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
