cmake_minimum_required(VERSION 3.25)
project(fused_linear LANGUAGES CXX)

find_package(sateen 0.1 REQUIRED)

add_executable(fused_linear fused_linear.cpp)
target_link_libraries(fused_linear PRIVATE sateen::sateen)

# It reads pictures with stb, which is Debian's libstb-dev.
find_path(STB_INCLUDE_DIR stb/stb_image_resize.h)
if(STB_INCLUDE_DIR)
  add_executable(classify classify.cpp)
  target_include_directories(classify SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(classify PRIVATE sateen::sateen)
endif()
