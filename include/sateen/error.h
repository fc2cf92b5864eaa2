// The exceptions that Sateen throws. Bad input is refused before anything is written.
#pragma once

#include <stdexcept>

#define SATEEN_API __attribute__((visibility("default")))

namespace sateen {

/// An argument has a wrong shape, device, layout or value.
class SATEEN_API ValueError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// An argument has an element type that the operation does not take.
class SATEEN_API TypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// The GPU, its driver or the run-time compiler is missing or has failed.
class SATEEN_API DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace sateen
