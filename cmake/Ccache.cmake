# Compiles through ccache where it is installed. Paths are hashed relative to the source tree, so
# the wheel, the tests and a clone elsewhere share one compilation of the library.
find_program(SATEEN_CCACHE ccache)
if(SATEEN_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${SATEEN_CCACHE}")
endif()
