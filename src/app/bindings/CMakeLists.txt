# The Python package is assembled in the build tree too, where the executable finds it.
set(package ${PROJECT_BINARY_DIR}/python/gpubench)
gpubench_layer(app TYPE SHARED TARGET gpubench_engine USES app ${layers})
# Our copies of the CUDA runtime and of libstdc++ must not be confused with PyTorch's.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: gpubench_*; main; local: *; };")
target_link_options(gpubench_engine PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_target_properties(gpubench_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden)

set(sources ${PROJECT_SOURCE_DIR}/python/gpubench)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${sources} ${sources}/*.py ${sources}/*.h ${sources}/py.typed)
foreach(module ${modules})
  configure_file(${sources}/${module} ${package}/${module} COPYONLY)
endforeach()

# The build needs no Python, so the package's layers are checked only where there is one.
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  set(check ${PROJECT_SOURCE_DIR}/cmake/check_imports.py)
  list(TRANSFORM modules PREPEND ${sources}/)
  add_custom_command(OUTPUT package.imports DEPENDS ${check} ${modules} VERBATIM
    COMMENT "Checking the imports of the Python package"
    COMMAND ${Python3_EXECUTABLE} ${check} ${sources}
    COMMAND ${CMAKE_COMMAND} -E touch package.imports)
  target_sources(gpubench_engine PRIVATE package.imports)
endif()
