gpubench_layer(run USES base core measure results verify)
