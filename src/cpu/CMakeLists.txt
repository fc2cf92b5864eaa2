include(${PROJECT_SOURCE_DIR}/cmake/Highway.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)

target_sources(sateen_objects PRIVATE
  attention/candidates.cpp
  attention/key_block.cpp
  attention/segments.cpp
  attention/worker.cpp
  backend.cpp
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
  epilogue/epilogue.cpp
  epilogue/reductions.cpp
  epilogue/stack.cpp
  map/map_plan.cpp
  map/map_worker.cpp
  product/block_worker.cpp
  product/blocking.cpp
  product/candidates.cpp
  product/contraction.cpp
  product/cost.cpp
  product/tiny.cpp
  product/weights.cpp
  rowwise/candidates.cpp
  rowwise/norm_worker.cpp
  rowwise/pool_worker.cpp
  runtime/executor.cpp
  runtime/memory.cpp
  runtime/meter.cpp
  runtime/partition.cpp
  runtime/threads.cpp
  simd/kernels.cpp
  sparse/prune.cpp
  sparse/storage.cpp
  sparse/strip.cpp
  sparse/weight_worker.cpp)
target_link_libraries(sateen_objects PUBLIC hwy::hwy OpenMP::OpenMP_CXX)
