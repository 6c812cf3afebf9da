find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(NOTICE "gpubench: there is no Python 3.10, so the end-to-end tests are left out")
  return()
endif()

# One test for each class, so that ctest shows which were skipped.
file(GLOB modules CONFIGURE_DEPENDS test_*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${modules})
foreach(path ${modules})
  cmake_path(GET path STEM module)
  file(STRINGS ${path} classes REGEX "^class ")
  list(TRANSFORM classes REPLACE "^class ([A-Za-z0-9]+).*" "${module}.\\1")
  foreach(name ${classes})
    add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest ${name}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT GPUBENCH_PROGRAM=$<TARGET_FILE:gpubench>
                                            SKIP_REGULAR_EXPRESSION "OK \\(skipped=")
    if(name MATCHES Gpu)
      set_tests_properties(${name} PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
    endif()
  endforeach()
endforeach()
