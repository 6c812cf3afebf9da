gpubench_layer(sweep USES base core measure)
file(GLOB presets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench_configs/*.json)
gpubench_embed(gpubench_sweep presets ${presets})
