# Each folder of src/ is a layer, and is built with its subfolders as one static library.
#   gpubench_layer(<name> [USES <layers>] [LIBRARIES <private libraries>] [OPTIMIZE <flag>] [HOT <subfolder>]
#                  [SOURCES <more files>] [EXCEPT <regex>] [TYPE OBJECT|SHARED TARGET <target>])
# The build fails if one of its files includes a header of a layer that USES does not name.
#
# Parsing headers is most of the cost of compiling, so a layer's C++ files are compiled as one, and so are its
# CUDA files. A file named *.portable.cpp counts as CUDA where there is a toolkit. Such files loop over
# tensors, so they get -O2, as does the HOT subfolder. OPTIMIZE is for the rest: -O1 by default, and -Og where no
# loop is long. The files that EXCEPT matches are checked, but not compiled.

function(gpubench_check_includes target name files uses)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${target}.includes)
  list(JOIN uses "," uses)
  list(JOIN files "," joined)
  add_custom_command(OUTPUT ${stamp} DEPENDS ${files} VERBATIM COMMENT "Checking the includes of ${name}"
    COMMAND ${CMAKE_COMMAND} -DLAYER=${name} -DUSES=${uses} -DFILES=${joined} -DSTAMP=${stamp}
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  target_sources(${target} PRIVATE ${stamp})
endfunction()

# CMake's own unity builds take neither CUDA files, before version 3.31, nor a flag for each unit.
function(gpubench_add_unit target unit flag)
  set(sources ${ARGN})
  if(sources AND (GPUBENCH_UNITY OR unit MATCHES "\\.cu$"))
    list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"\n")
    list(JOIN sources "" text)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text}" @ONLY)
    set(sources ${CMAKE_CURRENT_BINARY_DIR}/${unit})
  endif()
  target_sources(${target} PRIVATE ${sources})
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:${flag}>)
  # The precompiled header is built at -O1. g++ accepts it at -Og too, but not at -O0, or at -O2 from version 13.
  if(NOT flag MATCHES "^-O[1g]$")
    set_property(SOURCE ${sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# Moves the items of the list `from` that match to the list `to`.
macro(gpubench_take from to regex)
  set(${to} ${${from}})
  list(FILTER ${to} INCLUDE REGEX "${regex}")
  list(FILTER ${from} EXCLUDE REGEX "${regex}")
endmacro()

function(gpubench_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "OPTIMIZE;TYPE;TARGET;HOT;EXCEPT" "USES;LIBRARIES;SOURCES")
  set(target gpubench_${name})
  if(layer_TARGET)
    set(target ${layer_TARGET})
  endif()
  if(NOT layer_TYPE)
    set(layer_TYPE STATIC)
  endif()
  add_library(${target} ${layer_TYPE})

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.h *.cuh *.cpp *.cu)
  gpubench_check_includes(${target} ${name} "${sources}" "${layer_USES}")
  list(FILTER sources INCLUDE REGEX "[.](cpp|cu)$")
  if(layer_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "/src/${name}/(${layer_EXCEPT})")
  endif()
  gpubench_take(sources cuda "[.]cu$")
  gpubench_take(sources portable "[.]portable[.]cpp$")
  gpubench_take(sources hot "/src/${name}/${layer_HOT}/")
  if(NOT GPUBENCH_HAS_CUDA)
    list(APPEND hot ${portable})
  elseif(cuda OR portable)
    list(APPEND cuda ${portable})
    list(SORT cuda)
    set(cuda_flag -Xcompiler=-O1)
    if(portable)
      set(cuda_flag -Xcompiler=-O2)
    endif()
    gpubench_add_unit(${target} ${target}.cu "${cuda_flag}" ${cuda})
    target_link_libraries(${target} PRIVATE CUDA::cudart_static)
  endif()
  if(NOT layer_OPTIMIZE)
    set(layer_OPTIMIZE -O1)
  endif()
  gpubench_add_unit(${target} ${target}.cpp ${layer_OPTIMIZE} ${sources} ${layer_SOURCES})
  gpubench_add_unit(${target} ${target}_hot.cpp -O2 ${hot})

  list(TRANSFORM layer_USES PREPEND gpubench_)
  target_link_libraries(${target} PUBLIC ${layer_USES} gpubench_headers PRIVATE ${layer_LIBRARIES})
  if(GPUBENCH_UNITY AND (CMAKE_CXX_COMPILER_ID STREQUAL GNU OR NOT CMAKE_BUILD_TYPE STREQUAL Release))
    target_precompile_headers(${target} REUSE_FROM gpubench_precompiled)
  endif()
endfunction()

# What every layer may include.
add_library(gpubench_headers INTERFACE)
target_include_directories(gpubench_headers INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gpubench_headers INTERFACE gpubench_kernel_math gpubench_format nlohmann_json::nlohmann_json
                      ${CMAKE_DL_LIBS})

# The headers that nearly every layer includes are parsed once.
file(CONFIGURE OUTPUT ${GPUBENCH_GENERATED}/precompiled.cpp CONTENT "")
add_library(gpubench_precompiled OBJECT EXCLUDE_FROM_ALL ${GPUBENCH_GENERATED}/precompiled.cpp)
target_link_libraries(gpubench_precompiled PRIVATE gpubench_format)
target_compile_options(gpubench_precompiled PRIVATE $<$<CONFIG:Release>:-O1>)
target_precompile_headers(gpubench_precompiled PRIVATE
  <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <optional> <set> <span> <string>
  <unordered_map> <variant> <vector> <fmt/core.h>)
