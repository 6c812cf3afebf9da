find_package(GTest REQUIRED)
include(GoogleTest)

# Holds the precompiled GoogleTest headers, which every test executable reuses.
add_library(gpubench_test_main STATIC main.cpp)
target_link_libraries(gpubench_test_main PUBLIC GTest::gmock GTest::gtest fmt::fmt)
target_include_directories(gpubench_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(gpubench_test_main PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0 -fPIC>)
target_precompile_headers(gpubench_test_main PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gmock/gmock.h$<ANGLE-R>>")

# gpubench_tests(<name> SOURCES ... USES <layers> [LIBRARIES ...]) builds <name>_tests.
# Tests with "Gpu" in their full name carry the label `gpu`; they skip where there is no GPU.
# Those that time it or fill its memory have it to themselves.
function(gpubench_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "SOURCES;USES;LIBRARIES")
  set(target ${name}_tests)
  add_executable(${target} ${tests_SOURCES})
  list(TRANSFORM tests_USES PREPEND gpubench_)
  target_link_libraries(${target} PRIVATE gpubench_test_main ${tests_USES} ${tests_LIBRARIES})
  target_precompile_headers(${target} REUSE_FROM gpubench_test_main)
  # -fPIE would not match the precompiled header, which is built with -fPIC.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${target} TEST_FILTER "-*Gpu*" DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
  set(alone *GpuTiming*:*GpuHuge*)
  gtest_discover_tests(${target} TEST_FILTER "*Gpu*:-${alone}" DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS gpu PROCESSORS 2)
  gtest_discover_tests(${target} TEST_FILTER ${alone} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS gpu RUN_SERIAL ON)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
