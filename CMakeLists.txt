cmake_minimum_required(VERSION 3.25)
project(sateen VERSION 0.1.0 LANGUAGES CXX)

option(SATEEN_PYTHON "Build the Python extension" OFF)
option(SATEEN_TESTS "Build the C++ tests" OFF)
option(SATEEN_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(cmake/Ccache.cmake)
include(cmake/Unity.cmake)

# The whole library as objects. The shared library exports their public part; the Python module and
# the tests link them directly.
add_library(sateen_objects OBJECT)
target_include_directories(sateen_objects PUBLIC include src)
target_compile_definitions(sateen_objects PRIVATE SATEEN_VERSION="${PROJECT_VERSION}")
target_compile_options(sateen_objects PUBLIC -Wall -Wextra $<$<BOOL:${SATEEN_WERROR}>:-Werror>)
add_subdirectory(src)
# Highway includes the kernels repeatedly, kernel_files.cpp is generated, and the others reuse names.
sateen_unite_folders(sateen_objects "/(kernels|code_kernels|kernel_files|matmul|[a-z]+_schedules)\\.cpp$" 3)

include(cmake/Library.cmake)

if(SATEEN_PYTHON OR SKBUILD)
  add_subdirectory(python/binding)
endif()

if(SATEEN_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
