find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  conv.cpp
  engine.cpp
  epilogue.cpp
  module.cpp
  operations.cpp
  quantized.cpp
  snapshot.cpp
  sparse.cpp
  tuning.cpp
  view.cpp)
target_link_libraries(_core PRIVATE sateen_objects)
target_compile_definitions(_core PRIVATE SATEEN_VERSION="${PROJECT_VERSION}")

# A shared Highway goes into the package, which then runs on machines that lack it.
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _core
  RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES "^libhwy" PRE_EXCLUDE_REGEXES ".*"
  LIBRARY DESTINATION sateen COMPONENT python EXCLUDE_FROM_ALL)
