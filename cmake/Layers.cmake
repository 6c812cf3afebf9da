# One static library a folder of src/, so that USES states which way the dependencies point.
#   gpubench_layer(<name> SOURCES ... [USES <layers>] [LIBRARIES <private libraries>] [HOT])
# Only HOT layers hold loops over tensors; the others are built at -O1, which compiles much faster.
function(gpubench_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "HOT" "" "SOURCES;USES;LIBRARIES")
  add_library(gpubench_${name} STATIC ${layer_SOURCES})
  list(TRANSFORM layer_USES PREPEND gpubench_)
  target_include_directories(gpubench_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(gpubench_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
  target_compile_options(gpubench_${name} PRIVATE
    $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:$<IF:$<BOOL:${layer_HOT}>,-O2,-O1>>)
endfunction()
