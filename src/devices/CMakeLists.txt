if(NOT GPUBENCH_HAS_CUDA)
  gpubench_layer(devices USES base core HOT host EXCEPT cuda/ SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/cuda/host_only.cpp)
  return()
endif()

gpubench_layer(devices USES base core LIBRARIES gpubench_kernels HOT host
               EXCEPT "cuda/(host_only|matrix_rate)")
target_link_libraries(gpubench_devices PUBLIC CUDA::cudart_static)
gpubench_tensor_core_objects(gpubench_matrix_rate cuda/matrix_rate.cu)
target_include_directories(gpubench_matrix_rate PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_sources(gpubench_devices PRIVATE $<TARGET_OBJECTS:gpubench_matrix_rate>)

# CUPTI and cuBLAS are loaded at run time, so only CUPTI's headers are taken from the toolkit.
find_path(GPUBENCH_CUPTI_INCLUDE cupti.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include)
if(GPUBENCH_CUPTI_INCLUDE)
  target_include_directories(gpubench_devices SYSTEM PRIVATE ${GPUBENCH_CUPTI_INCLUDE})
endif()
list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
target_compile_definitions(gpubench_devices PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:GPUBENCH_CUDA_ARCHITECTURES=\"${architectures}\">")
