set(version_file ${GPUBENCH_GENERATED}/version.cpp)
add_custom_target(gpubench_version BYPRODUCTS ${version_file} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_file}
          -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake)

gpubench_layer(app USES base core cuda host interpreter ops ops/python providers results run sweep OPTIMIZE -Og)
target_sources(gpubench_app PRIVATE ${version_file})
set_property(SOURCE ${version_file} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # It changes with every commit.
add_dependencies(gpubench_app gpubench_version)
