gpubench_layer(core SOURCES accuracy.cpp case.cpp error.cpp names.cpp text_file.cpp)
target_link_libraries(gpubench_core PUBLIC gpubench_kernel_math fmt::fmt)
