# scripts/fuzz builds it with the sanitizers.
add_executable(fuzz_readers EXCLUDE_FROM_ALL fuzz_readers.cpp)
target_link_libraries(fuzz_readers PRIVATE gpubench_report gpubench_sweep)
set_target_properties(fuzz_readers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
