cmake_minimum_required(VERSION 3.25)
project(fused_linear LANGUAGES CXX)

find_package(sateen 0.1 REQUIRED)

add_executable(fused_linear fused_linear.cpp)
target_link_libraries(fused_linear PRIVATE sateen::sateen)
