#include "cuda/runtime/tensor_map.h"

#include <alloca.h>
#include <gtest/gtest.h>

namespace sateen::detail::cuda {
namespace {

[[gnu::noinline]] TensorMap map_of_its_own_address() {
  return encoded_map([](TensorMap* map) {
    asm volatile("" : "+r"(map));  // Or the compiler would take the alignment on trust.
    map->words[0] = reinterpret_cast<std::uintptr_t>(map);
  });
}

[[gnu::noinline]] void assign(TensorMap& map) { map = map_of_its_own_address(); }

TEST(TensorMaps, ReachTheDriverAlignedAtAnyDepthOfTheStack) {
  for (int turn = 0; turn < 4; ++turn) {
    void* more = alloca(32);
    asm volatile("" : : "r"(more));
    TensorMap map{};
    assign(map);
    EXPECT_EQ(map.words[0] % 64, 0U);
  }
}

}  // namespace
}  // namespace sateen::detail::cuda
