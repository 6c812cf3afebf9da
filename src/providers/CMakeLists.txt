gpubench_layer(providers USES base core OPTIMIZE -Og)
gpubench_embed(gpubench_providers plugin_files ${PROJECT_SOURCE_DIR}/include/gpubench/plugin.h
               ${CMAKE_CURRENT_SOURCE_DIR}/embedded/adapter.h ${PROJECT_SOURCE_DIR}/python/gpubench/_default_stream.h)
