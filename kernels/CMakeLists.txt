add_library(gpubench_kernel_math INTERFACE)
target_include_directories(gpubench_kernel_math INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
