# gpubench_embed(<target> <function> <files>...) compiles text files into the target, so that the executable
# needs nothing beside it. gpubench::<function>() then lists them; see src/base/embedded.h.
function(gpubench_embed target function)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.cpp.in ${GPUBENCH_GENERATED}/${function}.cpp @ONLY)
  target_sources(${target} PRIVATE ${GPUBENCH_GENERATED}/${function}.cpp)
endfunction()
