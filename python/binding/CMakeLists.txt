find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind has the stable ABI from Python 3.12 on.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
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

if(SKBUILD)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS _core LIBRARY DESTINATION sateen)
endif()
