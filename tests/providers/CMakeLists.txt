gpubench_tests(providers SOURCES binding_test.cpp USES ops providers)
