gpubench_layer(ops SOURCES catalogue.cpp families.cpp op.cpp operands.cpp USES core)
