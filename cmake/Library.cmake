# The shared library, and the package through which other projects find it as sateen::sateen.
include(CMakePackageConfigHelpers)
if(SKBUILD)
  # Within the Python package, which is then a prefix for find_package.
  set(CMAKE_INSTALL_LIBDIR sateen/lib)
  set(CMAKE_INSTALL_INCLUDEDIR sateen/include)
endif()
include(GNUInstallDirs)

add_library(sateen SHARED)
add_library(sateen::sateen ALIAS sateen)
target_link_libraries(sateen PRIVATE $<BUILD_INTERFACE:sateen_objects>)
target_compile_features(sateen PUBLIC cxx_std_20)
target_include_directories(sateen PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Before 1.0, a minor release may change the binary interface.
set_target_properties(sateen PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
write_basic_package_version_file(sateen-config-version.cmake COMPATIBILITY SameMinorVersion)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/sateen)
if(SKBUILD)
  # A shared Highway and OpenMP go into the package, which then runs on machines that lack them.
  # They keep their names, so a process with PyTorch has one pool of threads. A wheel has no links.
  set_target_properties(sateen PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS sateen EXPORT sateen
    RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES "^lib(hwy|g?omp)" PRE_EXCLUDE_REGEXES ".*"
    LIBRARY NAMELINK_SKIP)
else()
  set_target_properties(sateen PROPERTIES VERSION ${PROJECT_VERSION})
  install(TARGETS sateen EXPORT sateen)
endif()
install(DIRECTORY include/sateen TYPE INCLUDE)
install(EXPORT sateen NAMESPACE sateen:: FILE sateen-config.cmake DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/sateen-config-version.cmake DESTINATION ${package_directory})
