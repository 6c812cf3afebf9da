if(NOT GPUBENCH_HAS_CUDA)
  gpubench_layer(cuda SOURCES driver.cpp host_only.cpp USES core)
  return()
endif()

gpubench_layer(cuda USES ops LIBRARIES ${CMAKE_DL_LIBS}
  SOURCES batches.cpp cuda_device.cu cupti_trace.cpp discovery.cpp driver.cpp gate.cu limit.cu nvml.cpp runtime.cpp)
target_link_libraries(gpubench_cuda PUBLIC CUDA::cudart_static)
gpubench_tensor_core_objects(gpubench_matrix_rate matrix_rate.cu)
target_include_directories(gpubench_matrix_rate PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_sources(gpubench_cuda PRIVATE $<TARGET_OBJECTS:gpubench_matrix_rate>)

# CUPTI is loaded at run time, so only its header and its place are taken from the toolkit.
find_path(GPUBENCH_CUPTI_INCLUDE cupti.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include)
if(GPUBENCH_CUPTI_INCLUDE)
  target_include_directories(gpubench_cuda SYSTEM PRIVATE ${GPUBENCH_CUPTI_INCLUDE})
endif()
set_property(SOURCE cupti_trace.cpp PROPERTY COMPILE_DEFINITIONS GPUBENCH_CUPTI_LIBRARY="${CUDA_cupti_LIBRARY}")
list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
set_property(SOURCE discovery.cpp PROPERTY COMPILE_DEFINITIONS GPUBENCH_CUDA_ARCHITECTURES="${architectures}")
