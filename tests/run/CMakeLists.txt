gpubench_tests(run SOURCES runner_test.cpp USES selftest app)
