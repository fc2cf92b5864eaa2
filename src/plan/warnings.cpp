#include "plan/warnings.h"

#include <atomic>
#include <cstdio>

#include "sateen/tuning.h"

namespace sateen {
namespace {

void print(const std::string& message) { std::fprintf(stderr, "sateen: %s\n", message.c_str()); }

std::atomic<WarningHandler> current_handler = print;

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  return current_handler.exchange(handler != nullptr ? handler : print);
}

void detail::issue(const Warnings& warnings) {
  for (const std::string& message : warnings) current_handler.load()(message);
}

}  // namespace sateen
