gpubench_layer(selftest USES base core measure providers results run verify)
