# gpubench_pytest(<name> ARGUMENTS <of run-pytest> [ENVIRONMENT ...] [PROPERTIES ...]) adds one run of pytest.
# A name with "Gpu" in it needs a GPU, as in the GoogleTest suites.
function(gpubench_pytest name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "ARGUMENTS;ENVIRONMENT;PROPERTIES")
  if(name MATCHES Gpu)
    list(PREPEND test_ARGUMENTS --gpu)
    list(APPEND test_PROPERTIES LABELS gpu)
  endif()
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run-pytest ${test_ARGUMENTS}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  # Entries run side by side, so PyTorch's own threads would only spin against each other.
  list(APPEND test_ENVIRONMENT GPUBENCH_PROGRAM=$<TARGET_FILE:gpubench> OMP_NUM_THREADS=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_ENVIRONMENT}" SKIP_RETURN_CODE 77 ${test_PROPERTIES})
endfunction()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  cmake_path(GET file STEM stem)
  # The cost starts them before the many short GoogleTest cases, which then fill the gaps.
  gpubench_pytest(end_to_end.${stem} ARGUMENTS -m "not gpu and not serial" ${file} PROPERTIES COST 10)
endforeach()
set_tests_properties(end_to_end.test_docs end_to_end.test_python_providers PROPERTIES COST 100)  # the longest
gpubench_pytest(end_to_end.Timing ARGUMENTS -m "not gpu and serial" end_to_end PROPERTIES RUN_SERIAL ON)
gpubench_pytest(end_to_end.Gpu ARGUMENTS --parallel -m "gpu and not serial" end_to_end
                PROPERTIES PROCESSORS 8 COST 100)
gpubench_pytest(end_to_end.GpuTiming ARGUMENTS -m "gpu and serial" end_to_end PROPERTIES RUN_SERIAL ON)

if(EXISTS ${PROJECT_SOURCE_DIR}/tests/grading)
  gpubench_pytest(grading.Host ARGUMENTS --torch -m "not gpu" grading ENVIRONMENT GPUBENCH_TEST_DEVICE=cpu
                  PROPERTIES COST 100)
  gpubench_pytest(grading.Gpu ARGUMENTS --torch --parallel grading ENVIRONMENT GPUBENCH_TEST_DEVICE=cuda
                  PROPERTIES PROCESSORS 4 COST 100)
  set_tests_properties(grading.Host grading.Gpu PROPERTIES
                       ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:$<TARGET_FILE_DIR:gpubench>/python)
endif()
