# Nothing here is hot, and CLI11 is slow to optimise.
gpubench_layer(app TYPE OBJECT TARGET gpubench_cli USES app ${layers} LIBRARIES CLI11::CLI11 OPTIMIZE -O0)

# In a wheel the engine holds the command too, and the executable takes even its `main` from there. Elsewhere the
# executable is whole, so that a copy of it stays the version that it was.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_executable(gpubench ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(gpubench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(holder gpubench)
if(SKBUILD)
  set(holder gpubench_engine)
  target_link_libraries(gpubench PRIVATE gpubench_engine)
endif()
target_link_libraries(${holder} PRIVATE gpubench_cli)
# The linker keeps the first copy that it sees of an inline function. This layer's copies of std::string's are not
# optimised, and would slow the reading of every file, so those of `base` go first.
target_link_options(${holder} PRIVATE LINKER:--whole-archive,$<TARGET_FILE:gpubench_base>,--no-whole-archive)
