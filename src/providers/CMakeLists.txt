gpubench_embed(plugin_files ${PROJECT_SOURCE_DIR}/include/gpubench/plugin.h embedded/adapter.h
               ${PROJECT_SOURCE_DIR}/python/gpubench/_providers/_default_stream.h)
gpubench_layer(providers USES base core results LIBRARIES gpubench_kernels_on_host SOURCES ${embedded} OPTIMIZE -Og)
