gpubench_tests(run SOURCES context_test.cpp runner_test.cpp USES selftest app)
