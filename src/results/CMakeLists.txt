gpubench_layer(results USES base core measure)
