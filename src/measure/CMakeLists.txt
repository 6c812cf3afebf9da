gpubench_layer(measure SOURCES estimate.cpp USES core)
