# Nothing here is hot, and CLI11 is slow to optimise.
gpubench_layer(cli EXECUTABLE TARGET gpubench
               USES app base core measure ops/python providers report results run selftest sweep verify
               LIBRARIES CLI11::CLI11 OPTIMIZE -O0)
set_target_properties(gpubench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
