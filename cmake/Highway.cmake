# Provides hwy::hwy: the system's package if there is one, else release 1.2.0, linked statically.
include_guard(GLOBAL)

find_package(hwy 1.0.3 CONFIG QUIET GLOBAL)
if(hwy_FOUND)
  message(STATUS "Highway ${hwy_VERSION}: ${hwy_DIR}")
  return()
endif()

message(STATUS "Highway is not installed (Debian: libhwy-dev); downloading 1.2.0")
include(FetchContent)
# SOURCE_SUBDIR names a folder without a CMakeLists.txt, so that this only downloads. Adding the
# project below with EXCLUDE_FROM_ALL keeps Highway's files out of Sateen's installation.
FetchContent_Declare(highway
  URL https://github.com/google/highway/archive/457c891775a7397bdb0376bb1031e6e027af1c48.tar.gz
  URL_HASH SHA256=5124b0501c98d9930dbb065bfa1a5bbbd59ce0f12facb7e1e33aaef01a5f1f1a
  SOURCE_SUBDIR hwy)
FetchContent_MakeAvailable(highway)

block()
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
  set(BUILD_SHARED_LIBS OFF)
  set(HWY_ENABLE_CONTRIB OFF)
  set(HWY_ENABLE_EXAMPLES OFF)
  set(HWY_ENABLE_INSTALL OFF)
  set(HWY_ENABLE_TESTS OFF)
  add_subdirectory(${highway_SOURCE_DIR} ${highway_BINARY_DIR} EXCLUDE_FROM_ALL SYSTEM)
endblock()
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
