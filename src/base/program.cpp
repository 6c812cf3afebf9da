#include "base/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/names.h"

namespace gpubench {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const bool is_path = name.find('/') != std::string::npos;
  for (const std::string& folder : is_path ? std::vector<std::string>{""} : split(environment("PATH"), ':')) {
    const std::filesystem::path path = std::filesystem::path(folder) / name;
    std::error_code ignored;
    if (access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, ignored)) return path;
  }
  return std::nullopt;
}

std::vector<char*> argument_pointers(std::vector<std::string>& command) {
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

ProgramRun run_program(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {false, errno_text()};
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int target : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, writing.get(), target);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, command[0].c_str(), &actions, nullptr, argument_pointers(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {false, "cannot run " + command[0] + ": " + errno_text(error)};
  writing = {};

  ProgramRun run;
  for (LineReader reader; reader.read_more(reading.get());) {
    while (const std::optional<std::string> line = reader.next_line()) run.output += *line + '\n';
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  run.succeeded = WIFEXITED(status) && WEXITSTATUS(status) == 0;
  return run;
}

}  // namespace gpubench
