gpubench_layer(run SOURCES case_runner.cpp entry.cpp race.cpp USES results verify)
