gpubench_layer(results USES ops measure
  SOURCES json_input.cpp json_output.cpp result.cpp summary.cpp)
