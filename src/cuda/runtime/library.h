// A shared library opened at run time, so that one build serves machines with and without CUDA.
#pragma once

#include <dlfcn.h>

#include <string>

#include "core/support.h"

namespace sateen::detail::cuda {

/// Looks up functions in a library that stays open for the life of the process.
struct Symbols {
  void* library;
  std::string path;
  std::string remedy;

  template <class Function>
  void operator()(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) throw DeviceError(concat(path, " has no ", name, "; ", remedy));
  }
};

}  // namespace sateen::detail::cuda
