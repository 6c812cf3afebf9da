gpubench_layer(results SOURCES result.cpp USES ops measure)
