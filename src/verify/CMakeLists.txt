gpubench_layer(verify USES base core OPTIMIZE -O2)
