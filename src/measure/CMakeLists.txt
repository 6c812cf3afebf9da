gpubench_layer(measure SOURCES batch_plan.cpp estimate.cpp recording.cpp sampler.cpp USES core)
