// Choosing kernels by measurement.
#pragma once

#include <string>

#include "sateen/error.h"

namespace sateen {

/// While one exists, each call of its thread whose problem is not in the tuning store first checks
/// and times the candidate kernels, and stores the winner for all threads and later processes.
///
/// Such a call waits for its stream and takes scratch memory; it writes only what it would have
/// written anyway. Nothing is tuned while the stream is being captured. Scopes may nest, and any
/// thread may destroy one.
class SATEEN_API TuningScope {
 public:
  TuningScope();
  ~TuningScope();
  TuningScope(const TuningScope&) = delete;
  TuningScope& operator=(const TuningScope&) = delete;
};

/// Hears of trouble that does not stop a call, such as a damaged tuning store. It runs on the
/// call's thread, before any output is written, and may throw or call the library.
using WarningHandler = void (*)(const std::string& message);

/// Returns the previous handler. Null restores the default, which prints to standard error.
SATEEN_API WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace sateen
