file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.cuh kernels/*.h)
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DDIRECTORY=${CMAKE_CURRENT_SOURCE_DIR}/kernels"
          "-DOUTPUT=${embedded}" -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  DEPENDS ${kernel_files} embed.cmake
  COMMENT "Embedding the GPU kernels")
add_custom_target(sateen_kernel_files DEPENDS "${embedded}")
add_dependencies(sateen_objects sateen_kernel_files)

target_sources(sateen_objects PRIVATE
  "${embedded}"
  arguments.cpp
  backend.cpp
  compiler.cpp
  conv/arrangement.cpp
  conv/conv_plan.cpp
  conv/depthwise_schedules.cpp
  conv/filter.cpp
  conv/packed_filter.cpp
  conv/routes.cpp
  conv/stem_schedules.cpp
  conv/winograd_schedules.cpp
  cost.cpp
  describe.cpp
  direct_schedules.cpp
  driver.cpp
  fma_schedules.cpp
  gather_schedules.cpp
  glue/max_pool.cpp
  glue/normalize.cpp
  gpu.cpp
  kernel.cpp
  kernel_cache.cpp
  memory.cpp
  mma_schedules.cpp
  ports.cpp
  product_plan.cpp
  reduction.cpp
  relayout.cpp
  schedule.cpp
  source.cpp
  sparse_backend.cpp
  sparse_storage.cpp
  tensor_map.cpp
  two_pass_plan.cpp
  wgmma_cost.cpp
  wgmma_schedules.cpp)
target_link_libraries(sateen_objects PUBLIC ${CMAKE_DL_LIBS})
