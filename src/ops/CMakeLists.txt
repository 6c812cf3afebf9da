gpubench_layer(ops SOURCES attention.cpp catalogue.cpp families.cpp op.cpp operands.cpp USES core)
