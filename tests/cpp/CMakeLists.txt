find_package(GTest REQUIRED)
include(GoogleTest)

set(SATEEN_TESTS_EXCLUDE "^$" CACHE STRING "Matches the paths of the test files to leave out")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(FILTER sources EXCLUDE REGEX "${SATEEN_TESTS_EXCLUDE}")
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_executable(sateen_tests ${sources})
target_include_directories(sateen_tests PRIVATE .)
target_link_libraries(sateen_tests PRIVATE sateen_objects GTest::gmock GTest::gtest_main)
# Optimising GoogleTest's expansions further takes longer than the tests would gain.
target_compile_options(sateen_tests PRIVATE $<$<CONFIG:Release>:-O1>)
sateen_unite_folders(sateen_tests "/gpu_test\\.cpp$" 1)
gtest_discover_tests(sateen_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
