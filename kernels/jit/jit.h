#pragma once

// Kernels that are compiled at run time, from the library's own templates and one formula's functor.

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "gpubench/kernels.h"
#include "kernels/math/activation.h"

namespace gpubench::kernels {

struct UserFormula {
  std::string source;  // It defines gpubench::kernels::Functor, with the functions of Factors.
  bool gated = true;
  std::function<HostFunctor(DType)> on_host;  // The host asks at each call.
};

// Gives the formula a value of Activation, which every call of the library then takes.
Activation add_formula(UserFormula formula);

// Null for any op that add_formula() did not give.
const UserFormula* added_formula(Activation op);

// The parameters for a call on the host; see AddedFunctor.
Parameters with_host_functor(Activation op, DType accuracy, Parameters parameters);

// It defines gpubench::kernels::Functor, for any op.
std::string functor_source(Activation op);

// The text of "kernels/card.h" or the like, or null.
const char* header_text(std::string_view name);

// The source with each of the library's headers in place of its first #include.
std::string with_headers(std::string_view source, bool keep_system_includes = true);

// Where compiled code is kept. It is empty if no such folder can be written.
std::filesystem::path cache_folder();

struct Cubin {
  std::string code;  // empty if it failed
  std::string kernel_name;
  std::string error;
};

// Compiles with NVRTC, or reads the cache, and needs no GPU. `name` is an expression that starts with a name
// of gpubench::kernels, such as "aligned_kernel<...>".
Cubin compile_cubin(const std::string& source, const std::string& name, int compute_capability);

// That kernel, loaded for the current device. It is null if that fails, and compile_error() then says why.
const void* compile_kernel(const std::string& source, const std::string& name);

// The same for the op's functor and a header, and quick enough for every launch. `header` and `pattern` must
// be literals. The kernel's name is the pattern, with the next of the numbers for each %.
const void* kernel_for(Activation op, const char* header, const char* pattern,
                       std::initializer_list<int> numbers);

void set_compile_error(std::string error);

}  // namespace gpubench::kernels
