gpubench_tests(ops SOURCES reference_test.cpp USES ops)
