// Finds and runs other programs, so that none of their processes outlives this one.

#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace gpubench {

// An executable file, by its path or else on PATH.
std::optional<std::filesystem::path> find_program(const std::string& name);

// As fork(), but with a keeper between the two processes, whose id the parent gets. When the child or the
// parent ends, or the keeper gets SIGTERM, the keeper kills the child and all that descends from it, whatever
// group or session that has moved to. Then it ends as the child did.
pid_t fork_with_keeper();

// Waits for a child, and gives its status as waitpid() does.
int wait_for_end(pid_t child);

// The names of a process's children, of theirs and so on, by their ids.
std::map<pid_t, std::string> descendants_of(pid_t ancestor);

struct ProgramRun {
  bool succeeded = false;
  std::string output;  // standard output and error together
};

// Runs a program with these arguments, through no shell, and waits for it. It leaves no process behind.
ProgramRun run_program(std::vector<std::string> command);

// For exec and spawn. It points into `command`.
std::vector<char*> argument_pointers(std::vector<std::string>& command);

// Takes a lock that all of the machine's processes see, until the descriptor closes. Gives nothing if another
// holds it, and an empty descriptor if the system has no such locks.
std::optional<Descriptor> try_lock(const std::string& name);

// Empty if the variable is not set.
std::string environment(const char* name);

}  // namespace gpubench
