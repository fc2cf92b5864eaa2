target_sources(sateen_objects PRIVATE
  core/files.cpp
  core/tensor.cpp
  epilogue/expr.cpp
  epilogue/lower.cpp
  ops/checks.cpp
  ops/contraction.cpp
  ops/fold.cpp
  ops/linear.cpp
  ops/matmul.cpp
  ops/overlap.cpp
  ops/pack.cpp
  ops/precision.cpp
  ops/system_info.cpp)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(plan)
