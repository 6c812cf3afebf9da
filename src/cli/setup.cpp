#include "cli/setup.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "cli/version.h"
#include "core/error.h"
#include "core/program.h"
#include "cuda/cuda_device.h"
#include "host/host_device.h"
#include "providers/builtin.h"
#include "providers/source.h"

namespace gpubench {
namespace {

namespace fs = std::filesystem;

DeviceId parse_card(const Given& given, const std::string& text) {
  const std::string name = canonical_name(text);
  return {DeviceKind::cuda,
          static_cast<int>(given.integer(name.starts_with("cuda:") ? text.substr(5) : text, 0, 255))};
}

// In a build tree, in an installation, and in a wheel.
fs::path python_package() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* place : {"python/gpubench", "../lib/gpubench/python/gpubench", ".."}) {
    if (fs::exists(folder / place / "libgpubench_engine.so")) return fs::canonical(folder / place);
  }
  throw MachineError("Python providers need gpubench's Python package, which is not beside " +
                     folder.string());
}

// By path, so that the interpreter needs no gpubench installed and gains no other package.
constexpr const char* kPythonBootstrap = R"(
import importlib.util, sys
spec = importlib.util.spec_from_file_location("gpubench", sys.argv[1] + "/__init__.py")
sys.modules["gpubench"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["gpubench"])
from gpubench._worker import main
main(int(sys.argv[2]), int(sys.argv[3]))
)";

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

}  // namespace

std::vector<DeviceId> choose_devices(const Options& run) {
  const Given* one = run.find("device");
  if (const Given* several = run.find("devices")) {
    if (one != nullptr) several->fail("give it or --device, not both");
    std::vector<DeviceId> devices;
    for (const std::string& entry : several->entries()) {
      if (canonical_name(entry) == "all") return {};
      if (std::ranges::count(devices, parse_card(*several, entry)) == 0)
        devices.push_back(parse_card(*several, entry));
    }
    return devices;
  }
  const Given chosen = one != nullptr ? *one : Given{{"auto"}};
  const std::string name = canonical_name(chosen.single());
  if (name == "host" || name == "cpu" || (name == "auto" && !nvidia_driver_present()))
    return {{DeviceKind::host}};
  if (name == "cuda" || name == "auto") return {{DeviceKind::cuda}};
  if (!name.starts_with("cuda:"))
    chosen.fail(unknown_name_message("device", chosen.single(), {"auto", "cuda", "cuda:N", "host"}));
  return {parse_card(chosen, chosen.single())};
}

DeviceKind kind_of(const std::vector<DeviceId>& devices) {
  return devices.empty() ? DeviceKind::cuda : devices[0].kind;
}

// Counted in a child, because a process that has started CUDA cannot fork a worker that uses it.
std::vector<DeviceId> all_cuda_devices() {
  const pid_t child = fork();
  if (child == 0) {
    try {
      _exit(count_cuda_devices());
    } catch (const MachineError&) {
      _exit(0);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  // If there are none, the worker for the first says why.
  std::vector<DeviceId> devices(std::max(WEXITSTATUS(status), 1));
  for (int index = 0; index < std::ssize(devices); ++index) devices[index] = {DeviceKind::cuda, index};
  return devices;
}

bool fell_back_to_host(const Options& run, const std::vector<DeviceId>& devices) {
  return kind_of(devices) == DeviceKind::host &&
         (run.find("device") == nullptr || canonical_name(run.find("device")->single()) == "auto");
}

std::unique_ptr<Device> open_device(DeviceId id) {
  return id.kind == DeviceKind::cuda ? open_cuda_device(id.index) : open_host_device();
}

ProviderSource find_provider(const Given& given, const std::string& text) {
  const SourceKind kind = kind_of_source(text);
  if (kind == SourceKind::built_in || kind == SourceKind::python_built_in)
    return {canonical_name(text), true};
  if (kind == SourceKind::python_module) return {text};
  if (kind == SourceKind::unknown) {
    if (text.ends_with(".py"))
      given.fail(fmt::format("'{0}' names no function; write {0}:FUNCTION", shortened(text)));
    std::vector<std::string> names;
    for (const BuiltinProvider& provider : builtin_providers()) names.push_back(provider.name);
    for (const PythonBuiltin& provider : python_builtins()) names.push_back(provider.name);
    given.fail(unknown_name_message("provider", text, names) +
               ", FILE.cu, FILE.cpp, FILE.so, FILE.py:FUNCTION, MODULE:FUNCTION");
  }
  const std::size_t end = kind == SourceKind::python_file ? text.rfind(':') : text.size();
  const fs::path file = given.path(text.substr(0, end));
  std::error_code ignored;
  if (access(file.c_str(), R_OK) != 0)
    given.fail(fmt::format("cannot read {}: {}", shortened(file.string(), 200), errno_text()));
  if (!fs::is_regular_file(file, ignored))
    given.fail(fmt::format("{} is not a file", shortened(file.string(), 200)));
  return {fs::absolute(file).string() + text.substr(end), false,
          kind == SourceKind::cuda_file || kind == SourceKind::cpp_file};
}

std::string python_program(const Options& run) {
  const Given* given = run.find("python");
  if (given == nullptr) return "python3";
  if (!find_program(given->single()))
    given->fail(fmt::format("there is no program '{}'", shortened(given->single())));
  return given->single();
}

WorkerEntry choose_worker(const std::vector<Job>& jobs, const Options& run) {
  const auto has_python = [](const Job& job) {
    return std::ranges::any_of(job.providers, needs_python, &ProviderSpec::source);
  };
  const std::string python = python_program(run);
  if (std::ranges::any_of(jobs, has_python) && find_program(python))
    return executed_worker({python, "-c", kPythonBootstrap, python_package()});
  return forked_worker({open_device, native_provider});
}

Results results_header(const Sweep& sweep, const Options& run, const std::vector<std::string>& words) {
  Results header{.version = kVersion,
                 .commit = kCommit,
                 .command = words,
                 .started = utc_now(),
                 .shard = sweep.shard,
                 .settings = sweep.settings};
  for (const char* name : {"GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1",
                           "BUILD_SOURCEVERSION", "GIT_COMMIT"}) {
    if (header.ci_commit.empty()) header.ci_commit = environment(name);
  }
  const Given* tags = run.find("tag");
  for (const std::string& tag : tags != nullptr ? tags->values : std::vector<std::string>{}) {
    const std::size_t equals = tag.find('=');
    if (equals == std::string::npos || equals == 0)
      tags->fail(fmt::format("'{}' is not KEY=VALUE", shortened(tag)));
    header.tags[tag.substr(0, equals)] = tag.substr(equals + 1);
  }
  return header;
}

}  // namespace gpubench
