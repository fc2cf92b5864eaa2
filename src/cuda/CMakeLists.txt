file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS kernels/*.cuh kernels/*.h)
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DDIRECTORY=${CMAKE_CURRENT_SOURCE_DIR}/kernels"
          "-DOUTPUT=${embedded}" -P "${CMAKE_CURRENT_SOURCE_DIR}/jit/embed.cmake"
  DEPENDS ${kernel_files} jit/embed.cmake
  COMMENT "Embedding the GPU kernels")
add_custom_target(sateen_kernel_files DEPENDS "${embedded}")
add_dependencies(sateen_objects sateen_kernel_files)

target_sources(sateen_objects PRIVATE
  "${embedded}"
  attention/candidates.cpp
  attention/cost.cpp
  attention/prologue.cpp
  attention/schedule.cpp
  attention/source.cpp
  attention/warp_schedules.cpp
  attention/wgmma_schedules.cpp
  backend.cpp
  conv/arrangement.cpp
  conv/conv_plan.cpp
  conv/depthwise_schedules.cpp
  conv/filter.cpp
  conv/halo_schedules.cpp
  conv/packed_filter.cpp
  conv/phases.cpp
  conv/routes.cpp
  conv/stem_schedules.cpp
  conv/winograd_schedules.cpp
  cost/code_cost.cpp
  cost/constants.cpp
  cost/cost.cpp
  cost/wgmma_cost.cpp
  epilogue/ports.cpp
  jit/arguments.cpp
  jit/compiler.cpp
  jit/kernel.cpp
  jit/kernel_cache.cpp
  jit/source.cpp
  map/map_code.cpp
  map/map_plan.cpp
  map/map_source.cpp
  mlp/candidates.cpp
  mlp/cost.cpp
  mlp/schedule.cpp
  product/arguments.cpp
  product/direct_schedules.cpp
  product/fma_schedules.cpp
  product/gather_schedules.cpp
  product/held_schedules.cpp
  product/mma_schedules.cpp
  product/product_plan.cpp
  product/reduction.cpp
  product/relayout.cpp
  product/schedule.cpp
  product/source.cpp
  product/strip_schedules.cpp
  product/wgmma_schedules.cpp
  product/wgmma_tile.cpp
  quant/candidates.cpp
  quant/cells.cpp
  quant/code_storage.cpp
  quant/handover.cpp
  quant/route.cpp
  quant/token_pass.cpp
  quant/wgmma_schedules.cpp
  rowwise/candidates.cpp
  rowwise/norm.cpp
  rowwise/pool.cpp
  runtime/describe.cpp
  runtime/driver.cpp
  runtime/executor.cpp
  runtime/gpu.cpp
  runtime/memory.cpp
  runtime/meter.cpp
  runtime/streams.cpp
  runtime/tensor_map.cpp
  sparse/recoding.cpp
  sparse/sparse_backend.cpp
  sparse/sparse_storage.cpp)
target_link_libraries(sateen_objects PUBLIC ${CMAKE_DL_LIBS})
