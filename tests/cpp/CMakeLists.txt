find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(sateen_tests ${sources})
target_link_libraries(sateen_tests PRIVATE sateen_objects GTest::gmock GTest::gtest_main)
sateen_unite_folders(sateen_tests "/gpu_[a-z_]+\\.cpp$")
gtest_discover_tests(sateen_tests DISCOVERY_MODE PRE_TEST)
