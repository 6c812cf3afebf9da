gpubench_layer(run USES base core explain measure results verify)
