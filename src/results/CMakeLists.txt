gpubench_layer(results USES ops measure
  SOURCES compare.cpp json_input.cpp json_output.cpp merge.cpp result.cpp summary.cpp)
