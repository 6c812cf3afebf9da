cmake_minimum_required(VERSION 3.22)
project(gpubench VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Checks and times GPU activation kernels")

option(GPUBENCH_CUDA "Build the CUDA device, unless the machine has neither a toolkit nor a GPU" ON)
option(GPUBENCH_EVERY_GPU "Build for sm_80 to sm_120, as a package should" OFF)
option(GPUBENCH_STATIC "Link fmt and libstdc++ statically, for machines with older ones" OFF)
option(GPUBENCH_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(GPUBENCH_WERROR "Treat compiler warnings as errors" OFF)
option(GPUBENCH_UNITY "Compile each layer as one file, with a precompiled header, which is quicker" ON)

set(GPUBENCH_GENERATED ${PROJECT_BINARY_DIR}/generated)
include(cmake/Toolchain.cmake)
include(cmake/Embed.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(kernels)
include(cmake/Layers.cmake)
foreach(layer base core devices plan results check providers ops run gate report app)
  add_subdirectory(src/${layer})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Packaging.cmake)
endif()

if(GPUBENCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
