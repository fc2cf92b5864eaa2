#include <atomic>

#include "sateen/runtime.h"

namespace sateen {
namespace {

std::atomic<Float32Precision> chosen = Float32Precision::ieee;

}  // namespace

void set_float32_precision(Float32Precision precision) { chosen = precision; }
Float32Precision float32_precision() { return chosen; }

}  // namespace sateen
