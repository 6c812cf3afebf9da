find_package(GTest REQUIRED)
include(GoogleTest)

# Holds the precompiled GoogleTest headers, which every test executable reuses.
add_library(gpubench_test_main STATIC support/main.cpp)
target_link_libraries(gpubench_test_main PUBLIC GTest::gmock GTest::gtest gpubench_format)
target_include_directories(gpubench_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(gpubench_test_main PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0 -fPIC>)
target_precompile_headers(gpubench_test_main PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gmock/gmock.h$<ANGLE-R>>")

# gpubench_tests(<name> SOURCES ... USES <layers> [LIBRARIES ...]) builds <name>_tests, as one unit.
# Tests with "Gpu" in their full name carry the label `gpu`; they skip where there is no GPU.
# Those that time it or fill its memory have it to themselves. Shards are the longest, so they start first.
function(gpubench_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "SOURCES;USES;LIBRARIES")
  set(target ${name}_tests)
  add_executable(${target} ${tests_SOURCES})
  list(TRANSFORM tests_USES PREPEND gpubench_)
  target_link_libraries(${target} PRIVATE gpubench_test_main ${tests_USES} ${tests_LIBRARIES})
  target_precompile_headers(${target} REUSE_FROM gpubench_test_main)
  # -fPIE would not match the precompiled header, which is built with -fPIC.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF
                                             UNITY_BUILD ${GPUBENCH_UNITY} UNITY_BUILD_BATCH_SIZE 0
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${target} TEST_FILTER "-*Gpu*" DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
  set(alone *GpuTiming*:*GpuHuge*)
  gtest_discover_tests(${target} TEST_FILTER *GpuShard* DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS gpu COST 10)
  gtest_discover_tests(${target} TEST_FILTER "*Gpu*:-*GpuShard*:${alone}" DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS gpu)
  gtest_discover_tests(${target} TEST_FILTER ${alone} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS gpu RUN_SERIAL ON)
endfunction()

# gpubench_pytest(<name> ARGUMENTS <of run-pytest> [ENVIRONMENT ...] [PROPERTIES ...]) adds one run of pytest.
# A name with "Gpu" in it needs a GPU, as in the GoogleTest suites.
function(gpubench_pytest name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "ARGUMENTS;ENVIRONMENT;PROPERTIES")
  if(name MATCHES Gpu)
    list(PREPEND test_ARGUMENTS --gpu)
    list(APPEND test_PROPERTIES LABELS gpu)
  endif()
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/support/run-pytest ${test_ARGUMENTS}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  # Entries run side by side, so PyTorch's own threads would only spin against each other.
  list(APPEND test_ENVIRONMENT GPUBENCH_PROGRAM=$<TARGET_FILE:gpubench> OMP_NUM_THREADS=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_ENVIRONMENT}" SKIP_RETURN_CODE 77 ${test_PROPERTIES})
endfunction()

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
foreach(file ${files})
  string(REGEX REPLACE "/(.*)[.]py" ".\\1" name ${file})
  # The cost starts them before the many short GoogleTest cases, which then fill the gaps.
  gpubench_pytest(${name} ARGUMENTS -m "not gpu and not serial" ${file} PROPERTIES COST 10)
endforeach()
set_tests_properties(app.test_docs providers.test_python_providers PROPERTIES COST 100)  # the longest
gpubench_pytest(pytest.Timing ARGUMENTS --serial -m "not gpu and serial" PROPERTIES RUN_SERIAL ON)
gpubench_pytest(pytest.Gpu ARGUMENTS --parallel -m "gpu and not serial" ${files} PROPERTIES PROCESSORS 4 COST 100)
gpubench_pytest(pytest.GpuTiming ARGUMENTS --serial -m "gpu and serial" PROPERTIES RUN_SERIAL ON)

gpubench_pytest(grading.Host ARGUMENTS --torch -m "not gpu" python/grading ENVIRONMENT GPUBENCH_TEST_DEVICE=cpu
                PROPERTIES COST 100)
gpubench_pytest(grading.Gpu ARGUMENTS --torch --parallel python/grading ENVIRONMENT GPUBENCH_TEST_DEVICE=cuda
                PROPERTIES PROCESSORS 2 COST 100)
set_tests_properties(grading.Host grading.Gpu PROPERTIES
                     ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:$<TARGET_FILE_DIR:gpubench>/python)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
