gpubench_layer(verify SOURCES checker.cpp workspace.cpp USES ops)
