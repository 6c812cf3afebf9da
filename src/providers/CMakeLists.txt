gpubench_layer(providers USES base core)
gpubench_embed(gpubench_providers plugin_files ${PROJECT_SOURCE_DIR}/include/gpubench/plugin.h)
