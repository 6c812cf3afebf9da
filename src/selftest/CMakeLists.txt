gpubench_layer(selftest SOURCES faults.cpp gallery.cpp resolution.cpp USES providers run)
