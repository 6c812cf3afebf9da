// Loads NVRTC at run time, compiles with it, and keeps the results on disk.

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "kernels/jit/jit.h"
#include "kernels/jit/toolkit.h"

namespace gpubench::kernels {
namespace {

namespace fs = std::filesystem;

class Nvrtc {
 public:
  Nvrtc() {
    const std::string chosen = environment("GPUBENCH_NVRTC");
    for (const std::string& path : chosen.empty() ? nvidia_library_paths("nvrtc") : std::vector{chosen}) {
      handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) call("nvrtcVersion", &major_, &minor_);
      if (!loaded()) continue;
      load_beside(dlsym(handle_, "nvrtcVersion"), "libnvrtc-builtins.so.*");
      return;
    }
  }

  // The kernels use __maxnreg__, which came with 12.4.
  bool loaded() const { return std::pair(major_, minor_) >= std::pair(12, 4); }
  std::string version() const { return std::to_string(major_) + "." + std::to_string(minor_); }

  Cubin compile(const std::string& text, const std::string& name, const std::string& architecture) const {
    void* program = nullptr;
    const std::array options = {architecture.c_str(), "-std=c++20", "-default-device", "-w"};
    Cubin cubin;
    const char* lowered = nullptr;
    if (call("nvrtcCreateProgram", &program, text.c_str(), "kernel.cu", 0, nullptr, nullptr) == 0 &&
        call("nvrtcAddNameExpression", program, name.c_str()) == 0 &&
        call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data()) == 0 &&
        call("nvrtcGetLoweredName", program, name.c_str(), &lowered) == 0) {
      cubin = {read(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN"), lowered};
    } else {
      const std::string log = read(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog");
      cubin.error = "NVRTC " + version() + " cannot compile the kernel: " + log.substr(0, log.find('\0'));
    }
    call("nvrtcDestroyProgram", &program);
    return cubin;
  }

 private:
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(handle_, name));
    return function != nullptr ? function(arguments...) : -1;
  }

  std::string read(void* program, const char* get_size, const char* get_bytes) const {
    std::size_t size = 0;
    call(get_size, program, &size);
    std::string bytes(size, '\0');
    call(get_bytes, program, bytes.data());
    return bytes;
  }

  void* handle_ = nullptr;
  int major_ = 0;
  int minor_ = 0;
};

// FNV-1a in 128 bits, as hexadecimal digits.
std::string hash_of(std::string_view bytes) {
  __extension__ using Wide = unsigned __int128;
  Wide hash = Wide{0x6C62272E07BB0142} << 64 | 0x62B821756295C58D;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * (Wide{1} << 88 | 0x13B);
  std::string digits;
  for (int i = 0; i < 32; ++i, hash >>= 4) digits += "0123456789abcdef"[static_cast<int>(hash & 15)];
  return digits;
}

// An entry is a line with a checksum of the rest, a line with the kernel's name, and the code. A damaged one
// could crash the driver, so it counts as missing.
Cubin read_entry(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string checksum;
  Cubin cubin;
  std::getline(std::getline(stream, checksum), cubin.kernel_name);
  cubin.code = (std::ostringstream() << stream.rdbuf()).str();
  return checksum == hash_of(cubin.kernel_name + cubin.code) ? cubin : Cubin{};
}

// Other processes see all of the entry or none. A cache that cannot be written only costs time.
void write_entry(const fs::path& file, const Cubin& cubin) {
  std::string temporary = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(temporary.data());
  if (descriptor < 0) return;
  const std::string entry =
      hash_of(cubin.kernel_name + cubin.code) + '\n' + cubin.kernel_name + '\n' + cubin.code;
  const bool whole = write(descriptor, entry.data(), entry.size()) == std::ssize(entry);
  if (close(descriptor) != 0 || !whole || std::rename(temporary.c_str(), file.c_str()) != 0)
    unlink(temporary.c_str());
}

}  // namespace

fs::path cache_folder() {
  const std::string home = environment("HOME");
  const std::string shared = environment("XDG_CACHE_HOME");
  std::error_code ignored;
  for (const std::string& folder : {environment("GPUBENCH_CACHE"), shared.empty() ? "" : shared + "/gpubench",
                                    home.empty() ? "" : home + "/.cache/gpubench"}) {
    fs::create_directories(folder, ignored);
    if (access(folder.c_str(), W_OK) == 0) return fs::absolute(folder);
  }
  return {};
}

Cubin compile_cubin(const std::string& source, const std::string& name, int compute_capability) {
  static const Nvrtc nvrtc;
  if (!nvrtc.loaded())
    return {.error =
                "NVRTC 12.4 or later is in no CUDA toolkit or Python package here; set GPUBENCH_NVRTC to "
                "libnvrtc.so"};
  const std::string text = with_headers("#include \"kernels/jit/standard.h\"\n" + source +
                                            "\nusing namespace gpubench;\nusing namespace kernels;\n",
                                        false);
  // The `a` target adds Hopper's own instructions, such as wgmma.
  const std::string architecture =
      "-arch=sm_" + std::to_string(compute_capability) + (compute_capability == 90 ? "a" : "");
  const fs::path folder = cache_folder();
  const fs::path file = folder / ("kernel-" + hash_of(nvrtc.version() + architecture + name + text));
  Cubin cubin = folder.empty() ? Cubin{} : read_entry(file);
  if (!cubin.code.empty()) return cubin;
  cubin = nvrtc.compile(text, name, architecture);
  if (!folder.empty() && !cubin.code.empty()) write_entry(file, cubin);
  return cubin;
}

}  // namespace gpubench::kernels
