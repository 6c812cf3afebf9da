# Each of these folders has a family.h that declares gpubench::FOLDER::ops().
set(families
  activation
  quantize
  clamp
  attention
  linear
)

foreach(family ${families})
  string(APPEND includes "#include \"ops/${family}/family.h\"\n")
  string(APPEND calls "${family}::ops(), ")
endforeach()
configure_file(builtin.cpp.in builtin.cpp @ONLY)

gpubench_embed(starter_files starters/*.txt)
gpubench_layer(ops USES base check core providers results LIBRARIES gpubench_kernels_on_host
               SOURCES ${CMAKE_CURRENT_BINARY_DIR}/builtin.cpp ${embedded})
if(GPUBENCH_HAS_CUDA)
  target_link_libraries(gpubench_ops PRIVATE gpubench_kernels)
  target_compile_definitions(gpubench_ops PUBLIC GPUBENCH_HAS_CUDA)
endif()
