gpubench_layer(sweep USES ops
  SOURCES cases.cpp model_config.cpp options.cpp provider_list.cpp request.cpp sizes.cpp spec.cpp sweep.cpp)
file(GLOB presets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench_configs/*.json)
gpubench_embed(gpubench_sweep presets ${presets})
