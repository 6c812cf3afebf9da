# The Python package is assembled in the build tree too, where the executable finds it.
set(package ${PROJECT_BINARY_DIR}/python/gpubench)
add_library(gpubench_engine MODULE callables.cpp engine.cpp kernel_calls.cpp sweeps.cpp)
target_link_libraries(gpubench_engine PRIVATE gpubench_setup)
target_compile_options(gpubench_engine PRIVATE $<$<CONFIG:Release>:-O1>)
# Our CUDA runtime must not be confused with PyTorch's.
target_link_options(gpubench_engine PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
set_target_properties(gpubench_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden)

set(sources ${PROJECT_SOURCE_DIR}/python/gpubench)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${sources} ${sources}/*.py ${sources}/py.typed)
foreach(module ${modules})
  configure_file(${sources}/${module} ${package}/${module} COPYONLY)
endforeach()
