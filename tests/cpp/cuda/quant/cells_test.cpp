// The GPU's layout of a quantised weight, which is made and read on the host.
#include "cuda/quant/cells.h"

#include <gtest/gtest.h>

#include "support/small_codes.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;
using detail::Codes;
using detail::QuantizedForm;

void expect_round_trip(const Codes& codes, bool multiplies_bytes) {
  const kernels::CodeLayout layout = code_layout(codes.form, multiplies_bytes);
  Codes read = detail::blank_codes(codes.shape, codes.dtype, codes.form);
  from_cells(to_cells(codes, layout), layout, read);
  EXPECT_EQ(read.codes, codes.codes);
  EXPECT_EQ(read.positions, codes.positions);
  EXPECT_EQ(read.scales, codes.scales);
  EXPECT_EQ(read.zero_points, codes.zero_points);
  EXPECT_EQ(read.order, codes.order);
}

TEST(Cells, EveryFormComesBackAsItWas) {
  for (const auto format : {QuantizedFormat::int8, QuantizedFormat::fp8, QuantizedFormat::int4}) {
    for (const int group : {8, 64, 256, 301}) {
      for (const bool sparse : {false, true}) {
        SCOPED_TRACE(detail::concat(detail::code_type(format).name, " ", group, " ", sparse));
        const Codes codes =
            small_codes({format, 70, 301, group, false, 0, sparse, !sparse, !sparse});
        expect_round_trip(codes, false);
        if (format != QuantizedFormat::int4) expect_round_trip(codes, true);
      }
    }
  }
  expect_round_trip(small_codes({QuantizedFormat::bfloat16, 65, 120, 24}), false);
  expect_round_trip(small_codes({QuantizedFormat::int8, 5, 0}), false);
}

TEST(Cells, ScalesThatAreFarApartLoseNoBit) {
  Codes codes = small_codes({QuantizedFormat::int4, 2, 64, 32});
  codes.scales = {3e37F, 1.2345e-37F, 1e-44F, 0};
  expect_round_trip(codes, false);
}

}  // namespace
}  // namespace sateen::test
