#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gpubench {

// An executable file, by its path or else on PATH.
std::optional<std::filesystem::path> find_program(const std::string& name);

struct ProgramRun {
  bool succeeded = false;
  std::string output;  // standard output and error together
};

// Runs a program with these arguments, through no shell, and waits for it.
ProgramRun run_program(std::vector<std::string> command);

// For exec and spawn. It points into `command`.
std::vector<char*> argument_pointers(std::vector<std::string>& command);

// Empty if the variable is not set.
std::string environment(const char* name);

}  // namespace gpubench
