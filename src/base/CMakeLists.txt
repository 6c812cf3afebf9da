gpubench_layer(base OPTIMIZE -O2)  # It reads results files.
