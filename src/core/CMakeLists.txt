gpubench_layer(core
  SOURCES accuracy.cpp case.cpp descriptor.cpp error.cpp json_input.cpp names.cpp program.cpp provider.cpp
          text_file.cpp)
target_link_libraries(gpubench_core PUBLIC gpubench_kernel_math fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_property(SOURCE json_input.cpp text_file.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)  # they read results
