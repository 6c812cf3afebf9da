gpubench_layer(measure SOURCES batch_plan.cpp estimate.cpp sampler.cpp USES core)
