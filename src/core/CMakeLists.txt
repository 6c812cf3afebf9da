gpubench_layer(core USES base)
