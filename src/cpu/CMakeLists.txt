include(${PROJECT_SOURCE_DIR}/cmake/Highway.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)

target_sources(sateen_objects PRIVATE
  backend.cpp
  blocking.cpp
  contraction.cpp
  epilogue.cpp
  kernels.cpp
  memory.cpp
  threads.cpp
  weights.cpp)
target_link_libraries(sateen_objects PUBLIC hwy::hwy OpenMP::OpenMP_CXX)
