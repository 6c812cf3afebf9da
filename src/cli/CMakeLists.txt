set(version_file ${GPUBENCH_GENERATED}/version.cpp)
add_custom_target(gpubench_version BYPRODUCTS ${version_file} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_file}
          -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake)

# What the executable and the Python package's engine share.
gpubench_layer(setup SOURCES setup.cpp ${version_file} USES cuda host providers run sweep)
add_dependencies(gpubench_setup gpubench_version)

gpubench_layer(cli USES report selftest setup LIBRARIES CLI11::CLI11
  SOURCES command.cpp compare_command.cpp list_command.cpp merge_command.cpp new_command.cpp outputs.cpp
          parse.cpp progress.cpp report_command.cpp
          run_command.cpp selftest_command.cpp)

add_executable(gpubench main.cpp)
target_link_libraries(gpubench PRIVATE gpubench_cli)
set_target_properties(gpubench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
