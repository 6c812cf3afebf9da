gpubench_layer(providers USES ops LIBRARIES gpubench_kernels_on_host
  SOURCES builtin.cpp compiler.cpp fused.cpp fused_attention.cpp library.cpp naive_attention_host.cpp
          naive_host.cpp plugin.cpp source.cpp starter.cpp)
file(GLOB starters CONFIGURE_DEPENDS starters/*)
gpubench_embed(gpubench_providers plugin_files ${PROJECT_SOURCE_DIR}/include/gpubench/plugin.h ${starters})
# As the host's `fused` is.
set_property(SOURCE naive_attention_host.cpp naive_host.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
if(GPUBENCH_HAS_CUDA)
  target_sources(gpubench_providers PRIVATE naive_attention_cuda.cu naive_cuda.cu rowwise.cu)
  target_link_libraries(gpubench_providers PRIVATE gpubench_kernels)
  target_compile_definitions(gpubench_providers PRIVATE GPUBENCH_HAS_CUDA)
endif()
