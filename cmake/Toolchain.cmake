# Languages, CUDA architectures and warnings. Sets GPUBENCH_HAS_CUDA.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The architectures of the cards present, from sm_80.
function(gpubench_present_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET)
  string(REGEX MATCHALL "([89]|[1-9][0-9])\\.[0-9]" architectures "${capabilities}")
  list(TRANSFORM architectures REPLACE "\\." "")
  list(REMOVE_DUPLICATES architectures)
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

# One architecture for each family of cards that the toolkit knows. The last also has PTX, for newer cards.
function(gpubench_every_architecture result)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  set(architectures)
  foreach(architecture 80 89 90 100 110 120)
    if(known MATCHES "sm_${architecture}\n")
      list(APPEND architectures ${architecture}-real)
    endif()
  endforeach()
  string(REGEX REPLACE "-real$" "" architectures "${architectures}")
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

gpubench_present_architectures(present)
set(GPUBENCH_HAS_CUDA OFF)
if(GPUBENCH_CUDA AND NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(GPUBENCH_CUDA AND (CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX}))
  set(asked "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
  # The static runtime lets the executable start on a machine with no driver.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  if(asked STREQUAL "")
    set(GPUBENCH_CHOOSES_ARCHITECTURES ON CACHE INTERNAL "")
  endif()
  enable_language(CUDA)
  # CMake's own default is older than sm_80. It is in the cache already if an earlier run failed in the line above.
  if(asked STREQUAL "" OR (GPUBENCH_CHOOSES_ARCHITECTURES AND asked MATCHES "^[0-7][0-9]$"))
    set(architectures ${present})
    if(NOT present)
      set(architectures 90)
    endif()
    set(GPUBENCH_DEFAULT_ARCHITECTURES "${architectures}" CACHE INTERNAL "")
    if(GPUBENCH_EVERY_GPU)
      gpubench_every_architecture(architectures)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "CUDA architectures" FORCE)
  endif()
  unset(GPUBENCH_CHOOSES_ARCHITECTURES CACHE)
  set(CMAKE_CUDA_STANDARD 20)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  # The host side of a .cu file only launches, and optimising it harder doubles the build time.
  set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")
  find_package(CUDAToolkit 12.4 REQUIRED)
  set(GPUBENCH_HAS_CUDA ON)
  message(STATUS "gpubench: CUDA ${CUDAToolkit_VERSION}, architectures ${CMAKE_CUDA_ARCHITECTURES}")
elseif(GPUBENCH_CUDA AND (present OR EXISTS /dev/nvidiactl OR GPUBENCH_EVERY_GPU))
  message(FATAL_ERROR
    "gpubench: there is no nvcc, so this build could not use a GPU. Do one of these:\n"
    " - Install the wheel, which needs no toolkit; see docs/install.md.\n"
    " - Install the CUDA toolkit, 12.4 or later, and put its nvcc on PATH or in CUDACXX.\n"
    " - Ask for a build that uses only the CPU with -DGPUBENCH_CUDA=OFF, which pip takes in CMAKE_ARGS.")
else()
  message(NOTICE "gpubench: building without a CUDA toolkit, so this build is host-only")
endif()

# An object library whose Hopper code may use wgmma. That takes sm_90a, whose PTX runs on no later card, so
# any PTX stays plain. Plain PTX is a second compilation, which a build for the cards present goes without.
function(gpubench_tensor_core_objects target)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(architectures STREQUAL "native" AND "90-real" IN_LIST CMAKE_CUDA_ARCHITECTURES_NATIVE)
    set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
  endif()
  list(TRANSFORM architectures REPLACE "^90-real$" "90a-real")
  if("${CMAKE_CUDA_ARCHITECTURES}" STREQUAL "${GPUBENCH_DEFAULT_ARCHITECTURES}")
    list(TRANSFORM architectures REPLACE "^90$" "90a-real")
  else()
    list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
  endif()
  add_library(${target} OBJECT ${ARGN})
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_link_libraries(${target} PRIVATE gpubench_kernel_math)
endfunction()

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers;--expt-relaxed-constexpr>")
if(GPUBENCH_STATIC)
  add_link_options(-static-libstdc++)
endif()
if(GPUBENCH_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xcompiler=-Werror>")
endif()
