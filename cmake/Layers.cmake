# Each folder of src/ is a layer, and is built as one static library unless it says otherwise.
#   gpubench_layer(<name> [USES <layers>] [LIBRARIES <private libraries>] [OPTIMIZE <flag>]
#                  [FOLDERS <subfolders>] [SOURCES <more files>] [EXCEPT <files>]
#                  [EXECUTABLE|MODULE TARGET <target>])
# The build fails if one of its files includes a header of a layer that USES does not name.
#
# Parsing headers is most of the cost of compiling, so a layer's C++ files are compiled as one, and so are its
# CUDA files. A file named *.portable.cpp counts as CUDA where there is a toolkit. Such files loop over
# tensors, so they get -O2. OPTIMIZE is for the other files: -O1 by default, and -Og where no loop is long.

function(gpubench_check_includes target name files uses)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${target}.includes)
  list(JOIN uses "," uses)
  list(JOIN files "," joined)
  add_custom_command(OUTPUT ${stamp} DEPENDS ${files} VERBATIM COMMENT "Checking the includes of ${name}"
    COMMAND ${CMAKE_COMMAND} -DLAYER=${name} -DUSES=${uses} -DFILES=${joined} -DSTAMP=${stamp}
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  target_sources(${target} PRIVATE ${stamp})
endfunction()

# CMake joins CUDA files itself only from version 3.31.
function(gpubench_add_cuda_as_one target)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT ${target}.cu CONTENT "${text}" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}.cu)
endfunction()

function(gpubench_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "MODULE;EXECUTABLE" "OPTIMIZE;TARGET" "USES;LIBRARIES;FOLDERS;SOURCES;EXCEPT")
  string(REPLACE "/" "_" target gpubench_${name})
  if(layer_TARGET)
    set(target ${layer_TARGET})
  endif()
  list(TRANSFORM layer_FOLDERS APPEND /*)
  file(GLOB files CONFIGURE_DEPENDS * ${layer_FOLDERS})
  list(FILTER files INCLUDE REGEX "\\.(h|cuh|cpp|cu)$")
  set(sources ${files})
  list(FILTER sources INCLUDE REGEX "\\.(cpp|cu)$")
  list(TRANSFORM layer_EXCEPT PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  list(REMOVE_ITEM sources ${layer_EXCEPT} "")
  set(for_nvcc "\\.cu$")
  if(GPUBENCH_HAS_CUDA)
    string(APPEND for_nvcc "|\\.portable\\.cpp$")
  endif()
  set(cuda_sources ${sources})
  list(FILTER cuda_sources INCLUDE REGEX ${for_nvcc})
  list(FILTER sources EXCLUDE REGEX ${for_nvcc})

  if(layer_EXECUTABLE)
    add_executable(${target} ${sources})
  elseif(layer_MODULE)
    add_library(${target} MODULE ${sources})
  else()
    add_library(${target} STATIC ${sources} ${layer_SOURCES})
  endif()
  if(GPUBENCH_HAS_CUDA AND cuda_sources)
    gpubench_add_cuda_as_one(${target} ${cuda_sources})
    target_link_libraries(${target} PRIVATE CUDA::cudart_static)
  endif()
  gpubench_check_includes(${target} ${name} "${files}" "${layer_USES}")
  list(TRANSFORM layer_USES REPLACE "/" "_")
  list(TRANSFORM layer_USES PREPEND gpubench_)
  target_link_libraries(${target} PUBLIC ${layer_USES} gpubench_headers PRIVATE ${layer_LIBRARIES})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${GPUBENCH_UNITY} UNITY_BUILD_BATCH_SIZE 0)

  if(NOT layer_OPTIMIZE)
    set(layer_OPTIMIZE -O1)
  endif()
  if(files MATCHES "\\.portable\\.cpp")
    target_compile_options(${target} PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CUDA>>:-Xcompiler=-O2>)
    if(NOT GPUBENCH_HAS_CUDA)
      set(layer_OPTIMIZE -O2)
    endif()
  endif()
  target_compile_options(${target} PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:${layer_OPTIMIZE}>)
  # The header is built at -O1. g++ accepts it at -Og too, but not at -O0, at -O2 from version 13, or with an
  # executable's -fPIE.
  if(GPUBENCH_UNITY AND NOT layer_EXECUTABLE AND layer_OPTIMIZE MATCHES "^-O[1g]$"
     AND (CMAKE_CXX_COMPILER_ID STREQUAL GNU OR NOT CMAKE_BUILD_TYPE STREQUAL Release))
    target_precompile_headers(${target} REUSE_FROM gpubench_precompiled)
  endif()
endfunction()

# What every layer may include.
add_library(gpubench_headers INTERFACE)
target_include_directories(gpubench_headers INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gpubench_headers INTERFACE gpubench_kernel_math fmt::fmt nlohmann_json::nlohmann_json
                      ${CMAKE_DL_LIBS})

# The headers that nearly every layer includes are parsed once.
file(CONFIGURE OUTPUT ${GPUBENCH_GENERATED}/precompiled.cpp CONTENT "")
add_library(gpubench_precompiled OBJECT EXCLUDE_FROM_ALL ${GPUBENCH_GENERATED}/precompiled.cpp)
target_link_libraries(gpubench_precompiled PRIVATE fmt::fmt)
target_compile_options(gpubench_precompiled PRIVATE $<$<CONFIG:Release>:-O1>)
target_precompile_headers(gpubench_precompiled PRIVATE
  <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <optional> <set> <span> <string>
  <unordered_map> <variant> <vector> <fmt/core.h>)
