# The public enum and the dispatch over ops both come from the one list.
include(op_list.cmake)
function(gpubench_write_op_headers folder)
  list(JOIN GPUBENCH_ELEMENTWISE_OPS ", " op_names)
  list(TRANSFORM GPUBENCH_ELEMENTWISE_OPS REPLACE ".+" "\"\\0\"" OUTPUT_VARIABLE op_strings)
  list(JOIN op_strings ", " op_strings)
  foreach(op ${GPUBENCH_ELEMENTWISE_OPS})
    string(APPEND op_cases "    case Activation::${op}: visitor(ops::${op}{}); return true;\n")
  endforeach()
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ops/*.h)
  foreach(header ${headers})
    string(APPEND op_includes "#include \"${header}\"\n")
  endforeach()
  list(LENGTH GPUBENCH_ELEMENTWISE_OPS op_count)
  configure_file(activation.h.in ${folder}/gpubench/activation.h @ONLY)
  configure_file(op_list.h.in ${folder}/kernels/op_list.h @ONLY)
endfunction()
gpubench_write_op_headers(${GPUBENCH_GENERATED})

add_library(gpubench_kernel_math INTERFACE)
target_include_directories(gpubench_kernel_math INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${GPUBENCH_GENERATED})

# The headers travel in the library as text, for the kernels that are compiled at run time.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h *.cuh ${PROJECT_SOURCE_DIR}/include/*.h)
list(FILTER headers EXCLUDE REGEX "/attention(/[^/]*|[.]h)$|/(plugin|toolkit|launch)[.]h$")
set(header_texts ${GPUBENCH_GENERATED}/header_texts.cpp)
list(APPEND headers ${GPUBENCH_GENERATED}/gpubench/activation.h ${GPUBENCH_GENERATED}/kernels/op_list.h)
add_custom_command(OUTPUT ${header_texts} DEPENDS ${headers} jit/embed.cmake VERBATIM COMMENT "Embedding the kernels"
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DOUTPUT=${header_texts} -P ${CMAKE_CURRENT_SOURCE_DIR}/jit/embed.cmake)
set_property(SOURCE ${header_texts} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set_property(SOURCE ${header_texts} PROPERTY COMPILE_OPTIONS -Wno-overlength-strings)

add_library(gpubench_kernel_arguments OBJECT arguments.cpp elementwise/launches.cpp attention/problem.cpp
            grouped/calls.cpp grouped/quantization.cpp linear/call.cpp jit/sources.cpp jit/nvrtc.cpp
            jit/toolkit.cpp ${header_texts})
target_compile_options(gpubench_kernel_arguments PRIVATE $<$<CONFIG:Release>:-O2>)
# A build for other machines must not search a folder of this one, which anybody might fill there.
if(GPUBENCH_HAS_CUDA AND NOT GPUBENCH_EVERY_GPU)
  cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
endif()
target_compile_definitions(gpubench_kernel_arguments PRIVATE GPUBENCH_BUILD_TOOLKIT="${toolkit}")
set_target_properties(gpubench_kernel_arguments PROPERTIES UNITY_BUILD ${GPUBENCH_UNITY})
target_link_libraries(gpubench_kernel_arguments PRIVATE gpubench_kernel_math)

add_library(gpubench_kernels_on_host STATIC elementwise/on_host.cpp grouped/on_host.cpp attention/on_host.cpp
            linear/on_host.cpp $<TARGET_OBJECTS:gpubench_kernel_arguments>)
target_link_libraries(gpubench_kernels_on_host PUBLIC gpubench_kernel_math ${CMAKE_DL_LIBS})
target_compile_options(gpubench_kernels_on_host PRIVATE $<$<CONFIG:Release>:-O2>)
# A loop with a comparison is vectorised only if arithmetic cannot trap. With no contraction, every instruction set
# gives the same bits.
target_compile_options(gpubench_kernels_on_host PRIVATE -fno-trapping-math -ffp-contract=off
                       $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)

if(GPUBENCH_HAS_CUDA)
  gpubench_tensor_core_objects(gpubench_attention attention/forward.cu attention/backward.cu)
  add_library(gpubench_kernels STATIC elementwise/elementwise.cu grouped/grouped.cu jit/load.cpp linear/launch.cu
              $<TARGET_OBJECTS:gpubench_attention>
              $<TARGET_OBJECTS:gpubench_kernel_arguments>)
  add_library(gpubench::kernels ALIAS gpubench_kernels)
  set_target_properties(gpubench_kernels PROPERTIES EXPORT_NAME kernels)
  target_include_directories(gpubench_kernels
    PRIVATE ${PROJECT_SOURCE_DIR}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${GPUBENCH_GENERATED}>
           $<INSTALL_INTERFACE:include>)
  target_compile_features(gpubench_kernels INTERFACE cxx_std_17)
  target_link_libraries(gpubench_kernels PUBLIC CUDA::cudart_static)
endif()
