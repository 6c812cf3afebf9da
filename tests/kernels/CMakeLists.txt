gpubench_tests(kernels SOURCES accuracy_test.cpp attention_test.cpp host_test.cpp library_test.cpp linear_test.cpp
               routing_test.cpp
               USES app kernels_on_host)
# The linker keeps the first copy of an inline function, and the tests' own copies are not optimised.
target_link_options(kernels_tests PRIVATE
                    LINKER:--whole-archive,$<TARGET_FILE:gpubench_kernels_on_host>,--no-whole-archive)
if(GPUBENCH_HAS_CUDA)
  target_sources(kernels_tests PRIVATE gpu_test.cpp neighbours.cu)
  target_link_libraries(kernels_tests PRIVATE gpubench::kernels)
  set_property(SOURCE gpu_test.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # Its Status is not the library's.
  set_property(SOURCE neighbours.cu PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  # The other tests get kernels that NVRTC compiles. These are the ones of a caller who has none.
  gtest_discover_tests(kernels_tests TEST_PREFIX Prebuilt. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER
                       *Routed*Gpu*:GpuRouted*:On/Accurac*.Fp8*Gpu*:On/LargeSweeps.*:GpuLarge.Small*
                       PROPERTIES LABELS gpu COST 5 ENVIRONMENT GPUBENCH_NVRTC=none)
endif()
