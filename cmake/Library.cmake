# The shared library, and the package through which other projects find it as sateen::sateen.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(sateen SHARED)
add_library(sateen::sateen ALIAS sateen)
target_link_libraries(sateen PRIVATE $<BUILD_INTERFACE:sateen_objects>)
target_compile_features(sateen PUBLIC cxx_std_20)
target_include_directories(sateen PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Before 1.0, a minor release may change the binary interface.
set_target_properties(sateen PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
write_basic_package_version_file(sateen-config-version.cmake COMPATIBILITY SameMinorVersion)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/sateen)
install(TARGETS sateen EXPORT sateen)
install(DIRECTORY include/sateen TYPE INCLUDE)
install(EXPORT sateen NAMESPACE sateen:: FILE sateen-config.cmake DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/sateen-config-version.cmake DESTINATION ${package_directory})
