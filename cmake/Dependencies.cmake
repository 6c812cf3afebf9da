# The libraries. Each comes from the system if it is new enough there, and is otherwise fetched at a pinned version.

include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)  # Extracted files are as new as the download.
endif()

#   gpubench_dependency(<package> <least version> TARGET <name> URL <url> SHA256 <hash> HEADERS <folder> [SOURCES <glob>])
# A fetched library's own CMake files are left out, since they would add targets, options and files to install.
function(gpubench_dependency package version)
  cmake_parse_arguments(PARSE_ARGV 2 library "" "TARGET;URL;SHA256;HEADERS;SOURCES" "")
  if(NOT TARGET ${library_TARGET})
    find_package(${package} ${version} QUIET)
  endif()
  if(TARGET ${library_TARGET})
    return()
  endif()
  message(STATUS "gpubench: there is no ${package} ${version} or later here, so it is fetched")
  FetchContent_Declare(${package} URL ${library_URL} URL_HASH SHA256=${library_SHA256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${package})
  if(TARGET ${library_TARGET})  # A parent project has declared the library its own way.
    return()
  endif()
  FetchContent_GetProperties(${package} SOURCE_DIR folder)
  set(target gpubench_${package})
  if(library_SOURCES)
    file(GLOB sources ${folder}/${library_SOURCES})
    add_library(${target} STATIC ${sources})
    target_include_directories(${target} PRIVATE ${folder}/${library_HEADERS})
    set_property(TARGET ${target} PROPERTY COMPILE_OPTIONS -w)
  else()
    add_library(${target} INTERFACE)
  endif()
  target_include_directories(${target} SYSTEM INTERFACE ${folder}/${library_HEADERS})
  add_library(${library_TARGET} ALIAS ${target})
endfunction()

gpubench_dependency(fmt 9 TARGET fmt::fmt HEADERS include SOURCES src/format.cc
  URL https://github.com/fmtlib/fmt/archive/12.2.0.tar.gz
  SHA256 8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0)
gpubench_dependency(nlohmann_json 3.11 TARGET nlohmann_json::nlohmann_json HEADERS include
  URL https://github.com/nlohmann/json/archive/v3.11.3.tar.gz
  SHA256 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
gpubench_dependency(CLI11 2.1 TARGET CLI11::CLI11 HEADERS include
  URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
gpubench_dependency(ZLIB 1.2 TARGET ZLIB::ZLIB HEADERS . SOURCES *.c
  URL https://github.com/madler/zlib/archive/v1.3.1.tar.gz
  SHA256 17e88863f3600672ab49182f217281b6fc4d3c762bde361935e436a95214d05c)
if(TARGET gpubench_ZLIB)
  enable_language(C)
  target_compile_definitions(gpubench_ZLIB PRIVATE HAVE_UNISTD_H)
endif()

# From version 12.2, fmt/core.h has fmt::format only on request. fmt/format.h would slow builds with older versions.
add_library(gpubench_format INTERFACE)
target_compile_definitions(gpubench_format INTERFACE FMT_DEPRECATED_HEAVY_CORE)
if(GPUBENCH_STATIC AND TARGET fmt::fmt-header-only)
  target_link_libraries(gpubench_format INTERFACE fmt::fmt-header-only)
else()
  target_link_libraries(gpubench_format INTERFACE fmt::fmt)
endif()
