set(version_file ${GPUBENCH_GENERATED}/version.cpp)
add_custom_target(gpubench_version BYPRODUCTS ${version_file} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_file}
          -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake)

set(layers base check core devices gate ops plan providers report results run)
gpubench_layer(app USES ${layers} OPTIMIZE -Og EXCEPT "cli/|bindings/")
target_sources(gpubench_app PRIVATE ${version_file})  # It changes with every commit, so it is compiled apart.
set_property(SOURCE ${version_file} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
add_dependencies(gpubench_app gpubench_version)
add_subdirectory(bindings)
add_subdirectory(cli)
