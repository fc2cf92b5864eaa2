// How the maps in one kernel divide its threads. Both the host and the kernels include this.
#pragma once

namespace sateen::kernels {

struct MapPart {
  /// The map's blocks. In attention's prologue, the places of one share.
  unsigned count = 0;
  /// There, how many neighbouring batch entries each run the same share.
  unsigned entries = 1;
};

}  // namespace sateen::kernels
