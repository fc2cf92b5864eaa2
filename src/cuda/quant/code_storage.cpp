#include "cuda/quant/code_storage.h"

#include "core/support.h"
#include "cuda/backend.h"
#include "cuda/kernels/quant/code_job.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

using kernels::DecodeJob;

/// Where each array starts, in bytes.
struct CodeOffsets {
  explicit CodeOffsets(const QuantizedForm& form)
      : scales(round_up(form.rows * form.row_bytes(), 16)),
        zero_points(scales + 4 * form.rows * form.groups()),
        order(zero_points + (form.has_zero_points ? zero_points - scales : 0)),
        positions(order + (form.has_order ? 4 * form.columns : 0)),
        end(positions + form.rows * form.position_bytes()) {}

  std::int64_t scales;
  std::int64_t zero_points;
  std::int64_t order;
  std::int64_t positions;
  std::int64_t end;
};

/// Calls copy(on the host, on the GPU, bytes) for each array that is not empty, and waits.
void copy_arrays(auto& codes, void* storage, void* stream, auto copy) {
  const CodeOffsets offsets(codes.form);
  const auto one = [&](auto& array, std::int64_t offset) {
    if (array.empty()) return;
    check(copy(array.data(), static_cast<std::byte*>(storage) + offset,
               array.size() * sizeof(array[0])),
          "copying a quantised weight");
  };
  one(codes.codes, 0);
  one(codes.scales, offsets.scales);
  one(codes.zero_points, offsets.zero_points);
  one(codes.order, offsets.order);
  one(codes.positions, offsets.positions);
  check(driver().synchronize_stream(stream), "copying a quantised weight");
}

class CudaQuantizedBackend final : public QuantizedBackend {
 public:
  [[nodiscard]] Quantized lay_out(const Codes& codes, Device device,
                                  const Context& context) const override {
    const ContextScope scope(gpu(device.index).index);
    Quantized weight{device, codes.shape, codes.dtype, codes.form, {}};
    // Whole words, since the tuner copies it as elements of x's type.
    weight.form.bytes = round_up(CodeOffsets(codes.form).end, 4);
    weight.storage =
        allocate_lasting(device.index, std::max<std::size_t>(weight.form.bytes, 1), context);
    copy_arrays(codes, weight.storage.get(), context.stream,
                [&](const void* host, void* own, std::size_t bytes) {
                  return driver().copy_from_host(own, host, bytes, context.stream);
                });
    return weight;
  }

  void read_back(const Quantized& weight, Codes& codes, const Context& context) const override {
    const ContextScope scope(weight.device.index);
    copy_arrays(codes, weight.storage.get(), context.stream,
                [&](void* host, const void* own, std::size_t bytes) {
                  return driver().copy_to_host(host, own, bytes, context.stream);
                });
  }

  void expand(const Quantized& weight, const TensorView& out,
              const Context& context) const override {
    const Gpu& device = gpu(weight.device.index);
    const ContextScope scope(device.index);
    const int size = size_of(out.dtype);
    launch_decode(device, load_once<decode_source>(device, weight.form.format, out.dtype),
                  weight.form, weight.storage.get(), out.data,
                  {out.strides[0] * size, out.strides[1] * size}, context.stream);
  }
};

}  // namespace

Source decode_source(QuantizedFormat format, DType out) {
  return job_source("decode", "cuda/kernels/quant/code_kernels.cuh", "DecodeJob",
                    DecodeJob::kThreads, concat("Code::", code_type(format).name, ", Type::", out));
}

void launch_decode(const Gpu& gpu, const Kernel& kernel, const QuantizedForm& form,
                   const void* storage, void* out, std::array<std::int64_t, 2> strides,
                   void* stream) {
  const CodeOffsets offsets(form);
  const auto* bytes = static_cast<const unsigned char*>(storage);
  const auto at = [bytes](std::int64_t offset, bool present) -> const void* {
    return present ? bytes + offset : nullptr;
  };
  DecodeJob job{
      .codes = bytes,
      .positions = static_cast<const unsigned char*>(at(offsets.positions, form.two_of_four)),
      .scales = static_cast<const float*>(at(offsets.scales, true)),
      .zero_points = static_cast<const float*>(at(offsets.zero_points, form.has_zero_points)),
      .order = static_cast<const int*>(at(offsets.order, form.has_order)),
      .rows = form.rows,
      .columns = form.columns,
      .group_size = form.group_size,
      .groups = form.groups(),
      .row_bytes = form.row_bytes(),
      .position_bytes = form.position_bytes(),
      .out = static_cast<char*>(out),
      .row_stride = strides[0],
      .column_stride = strides[1]};
  const auto blocks = std::min<std::int64_t>(form.rows, 8L * gpu.multiprocessors);
  std::array<void*, 1> arguments = {&job};
  kernel.launch({{static_cast<unsigned>(blocks), 1, 1}, DecodeJob::kThreads}, arguments.data(),
                stream);
}

const QuantizedBackend& quantized_backend() {
  static const CudaQuantizedBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
