// The arguments of the kernel that lays out a filter. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

/// In elements.
struct FilterStrides {
  long long group;
  long long filter;
  long long channel;
  long long down;
  long long across;
};

/// A Winograd filter is [group][step][16 positions][filter][kWinogradLine bytes of channels].
constexpr int kWinogradLine = 64;
constexpr int kWinogradPositions = 16;

struct FilterJob {
  const char* from;
  char* to;
  long long groups;
  long long filters;
  long long channels;
  /// The channels past the last are written as zeros.
  long long padded_channels;
  long long taps_down;
  long long taps_across;
  FilterStrides source;
  /// Not used for Winograd.
  FilterStrides target;
  /// Of so many taps in a row, the last is of the first phase. Each phase has a whole filter.
  long long phases_down = 1;
  long long phases_across = 1;
};

}  // namespace sateen::kernels
