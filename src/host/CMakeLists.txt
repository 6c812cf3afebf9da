gpubench_layer(host SOURCES host_device.cpp USES ops HOT)
