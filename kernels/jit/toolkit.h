#pragma once

// Where NVIDIA's libraries and programs are on this machine: in a CUDA toolkit, or in Python's packages.

#include <string>
#include <vector>

namespace gpubench::kernels {

// The value of an environment variable, or nothing.
std::string environment(const char* name);

// Loads the libraries that match a glob pattern, from the folder of the one that has `symbol`. NVRTC and
// CUPTI open their helpers by name alone, which finds nothing inside a Python package unless they are loaded
// already.
void load_beside(const void* symbol, const std::string& pattern);

// A function of the driver's libcuda, or null.
void* driver_symbol(const char* name);
template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(driver_symbol(name));
}

// The paths to try for a library such as "nvrtc", best first. None is of a later CUDA than the driver's.
std::vector<std::string> nvidia_library_paths(const std::string& name);

// The same for a program such as "nvcc". The first is its bare name, for a search of PATH.
std::vector<std::string> nvidia_program_paths(const std::string& name);

}  // namespace gpubench::kernels
