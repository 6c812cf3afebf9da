# Builds a project of two layers with our CMake functions, and then makes the lower one include the upper.
cmake_minimum_required(VERSION 3.22)
file(REMOVE_RECURSE ${WORK})
file(COPY ${SOURCE}/cmake DESTINATION ${WORK})
file(WRITE ${WORK}/CMakeLists.txt [[
cmake_minimum_required(VERSION 3.22)
project(layers LANGUAGES CXX)
set(GPUBENCH_GENERATED ${PROJECT_BINARY_DIR})
set(GPUBENCH_UNITY OFF)
foreach(library gpubench_kernel_math fmt::fmt nlohmann_json::nlohmann_json)
  add_library(${library} INTERFACE IMPORTED)
endforeach()
include(cmake/Layers.cmake)
add_subdirectory(src/lower)
add_subdirectory(src/upper)
]])
file(WRITE ${WORK}/src/lower/CMakeLists.txt "gpubench_layer(lower)\n")
file(WRITE ${WORK}/src/upper/CMakeLists.txt "gpubench_layer(upper USES lower)\n")
file(TOUCH ${WORK}/src/lower/lower.h ${WORK}/src/lower/lower.cpp ${WORK}/src/upper/upper.h)
file(WRITE ${WORK}/src/upper/upper.cpp "#include \"lower/lower.h\"\n")

execute_process(COMMAND ${CMAKE_COMMAND} -S ${WORK} -B ${WORK}/build -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${WORK}/build COMMAND_ERROR_IS_FATAL ANY)

foreach(header upper/upper.h ../upper/upper.h)
  file(WRITE ${WORK}/src/lower/lower.h "#include \"${header}\"\n")
  execute_process(COMMAND ${CMAKE_COMMAND} --build ${WORK}/build RESULT_VARIABLE failed
                  OUTPUT_VARIABLE output ERROR_VARIABLE output)
  string(REGEX REPLACE "[ \n]+" " " output "${output}")
  if(NOT failed OR NOT output MATCHES "the layer lower may not use upper")
    message(FATAL_ERROR "The build did not refuse ${header}: ${output}")
  endif()
endforeach()
