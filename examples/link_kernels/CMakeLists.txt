cmake_minimum_required(VERSION 3.22)
project(link_kernels LANGUAGES CXX)

find_package(gpubench REQUIRED)
add_executable(link_kernels main.cpp)
target_link_libraries(link_kernels PRIVATE gpubench::kernels)
