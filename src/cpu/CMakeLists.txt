include(${PROJECT_SOURCE_DIR}/cmake/Highway.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)

target_sources(sateen_objects PRIVATE
  backend.cpp
  block_worker.cpp
  blocking.cpp
  contraction.cpp
  conv/depthwise.cpp
  conv/estimates.cpp
  conv/filters.cpp
  conv/flat.cpp
  conv/patches.cpp
  conv/plans.cpp
  conv/tiling.cpp
  conv/window.cpp
  conv/winograd_form.cpp
  conv/winograd_worker.cpp
  cost.cpp
  epilogue.cpp
  glue/attention.cpp
  glue/rowwise.cpp
  kernels.cpp
  memory.cpp
  partition.cpp
  reductions.cpp
  sparse/prune.cpp
  sparse/storage.cpp
  sparse/strip.cpp
  sparse/weight_worker.cpp
  stack.cpp
  threads.cpp
  tiny.cpp
  weights.cpp)
target_link_libraries(sateen_objects PUBLIC hwy::hwy OpenMP::OpenMP_CXX)
