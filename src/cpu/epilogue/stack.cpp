#include "cpu/epilogue/stack.h"

#include <algorithm>
#include <array>

namespace sateen::detail::cpu {
namespace {

/// From this width a call of the vector copy for each entry beats moving elements one by one.
constexpr int kWide = 16;

template <class T>
Strided row_of(T* data, DType dtype) {
  return {reinterpret_cast<std::byte*>(data), dtype, 0, 1};
}

template <class T>
void gather(const Stack& from, T* to) {
  const auto* data = reinterpret_cast<const T*>(from.first.data);
  from.for_each([&](std::int64_t offset) { *to++ = data[offset]; });
}

template <class T>
void gather_and_widen(const Kernels& kernels, const Stack& from, float* to) {
  std::array<T, kStackFloats> elements;
  gather(from, elements.data());
  kernels.load(row_of(elements.data(), from.first.dtype), 1, from.size(), {to, 0});
}

template <class T>
void scatter(const T* from, const Stack& to) {
  auto* data = reinterpret_cast<T*>(to.first.data);
  to.for_each([&](std::int64_t offset) { data[offset] = *from++; });
}

Strided entry_of(const Stack& stack, int entry) {
  Strided matrix = stack.first;
  matrix.data += entry * stack.entry_stride * size_of(matrix.dtype);
  return matrix;
}

}  // namespace

void load_stack(const Kernels& kernels, const Stack& from, float* to) {
  const DType dtype = from.first.dtype;
  const int entry_size = from.rows * from.columns;
  if (const auto step = from.spacing()) {
    kernels.load({from.first.data, dtype, 0, *step}, 1, from.size(), {to, 0});
  } else if (from.entry_stride == 0 && from.entries > 1) {
    load_stack(kernels, {from.first, 0, 1, from.rows, from.columns}, to);
    for (int done = entry_size; done < from.size(); done *= 2) {
      std::copy_n(to, std::min(done, from.size() - done), to + done);
    }
  } else if (from.columns % kWide == 0) {
    for (int entry = 0; entry < from.entries; ++entry, to += entry_size) {
      kernels.load(entry_of(from, entry), from.rows, from.columns, {to, from.columns});
    }
  } else if (dtype == DType::float32) {
    gather(from, to);
  } else if (dtype == DType::boolean) {
    gather_and_widen<std::uint8_t>(kernels, from, to);
  } else {
    gather_and_widen<std::uint16_t>(kernels, from, to);
  }
}

void store_stack(const Kernels& kernels, float* from, const Stack& to) {
  const DType dtype = to.first.dtype;
  if (const auto step = to.spacing()) {
    kernels.store({from, 0}, 1, to.size(), {to.first.data, dtype, 0, *step});
  } else if (to.columns % kWide == 0) {
    for (int entry = 0; entry < to.entries; ++entry, from += to.rows * to.columns) {
      kernels.store({from, to.columns}, to.rows, to.columns, entry_of(to, entry));
    }
  } else if (dtype == DType::float32) {
    scatter(from, to);
  } else {
    std::array<std::uint16_t, kStackFloats> rounded;
    kernels.store({from, 0}, 1, to.size(), row_of(rounded.data(), dtype));
    scatter(rounded.data(), to);
  }
}

}  // namespace sateen::detail::cpu
