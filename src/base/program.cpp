#include "base/program.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/names.h"

namespace gpubench {
namespace {

// Runs the keeper, with every signal blocked. Orphans become the keeper's children, so no descendant is left
// once it has no child.
[[noreturn]] void run_keeper(pid_t child, pid_t parent) {
  // A kill of the parent's group, or of every process with the parent's name, must spare it.
  setpgid(0, 0);
  prctl(PR_SET_NAME, "keeper");
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGTERM}) sigaddset(&signals, number);
  std::optional<int> ending;
  const auto collect = [&](int options) {
    int status = 0;
    const pid_t ended = waitpid(-1, &status, options);
    if (ended == child) ending = status;
    return ended;
  };
  while (!ending && getppid() == parent &&
         (collect(WNOHANG) > 0 || sigwaitinfo(&signals, nullptr) != SIGTERM)) {
  }
  if (!ending) kill(child, SIGKILL);
  for (pid_t ended = 0; (ended = collect(WNOHANG)) >= 0;) {
    if (ended > 0) continue;
    for (const auto& [process, name] : descendants_of(getpid())) kill(process, SIGKILL);
    collect(0);
  }
  const int status = ending.value_or(SIGKILL);
  if (WIFSIGNALED(status)) {
    prctl(PR_SET_DUMPABLE, 0);
    static_cast<void>(std::signal(WTERMSIG(status), SIG_DFL));
    kill(getpid(), WTERMSIG(status));
    sigemptyset(&signals);
    sigaddset(&signals, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  }
  _exit(WEXITSTATUS(status));
}

}  // namespace

pid_t fork_with_keeper() {
  sigset_t every_signal;
  sigset_t usual;
  sigfillset(&every_signal);
  pthread_sigmask(SIG_SETMASK, &every_signal, &usual);
  const pid_t parent = getpid();
  const pid_t keeper = fork();
  if (keeper == 0) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    const pid_t child = fork();
    if (child < 0) _exit(1);
    if (child > 0) run_keeper(child, parent);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  return keeper;
}

int wait_for_end(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::map<pid_t, std::string> descendants_of(pid_t ancestor) {
  std::multimap<pid_t, std::pair<pid_t, std::string>> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto process = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    std::string line;  // id (name) state parent ...
    if (process <= 0 || !std::getline(std::ifstream(entry.path() / "stat"), line, '\0')) continue;
    const std::size_t start = line.find('(') + 1;
    const std::size_t end = line.rfind(')');
    char state = 0;
    if (pid_t parent = 0; std::istringstream(line.substr(end + 1)) >> state >> parent)
      children.emplace(parent, std::pair(process, line.substr(start, end - start)));
  }
  std::map<pid_t, std::string> found;
  for (std::vector<pid_t> waiting = {ancestor}; !waiting.empty();) {
    auto [child, last] = children.equal_range(waiting.back());
    for (waiting.pop_back(); child != last; ++child) {
      if (found.insert(child->second).second) waiting.push_back(child->second.first);
    }
  }
  return found;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const bool is_path = name.find('/') != std::string::npos;
  for (const std::string& folder : is_path ? std::vector<std::string>{""} : split(environment("PATH"), ':')) {
    std::filesystem::path path = std::filesystem::path(folder) / name;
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
  const pid_t child = fork_with_keeper();
  if (child < 0) return {false, "cannot run " + command[0] + ": " + errno_text()};
  if (child == 0) {
    for (const int target : {STDOUT_FILENO, STDERR_FILENO}) dup2(writing.get(), target);
    execvp(command[0].c_str(), argument_pointers(command).data());
    write_all(STDERR_FILENO, "cannot run " + command[0] + ": " + errno_text() + "\n");
    _exit(1);
  }
  writing = {};

  ProgramRun run;
  for (LineReader reader; reader.read_more(reading.get());) {
    while (const std::optional<std::string> line = reader.next_line()) run.output += *line + '\n';
  }
  const int status = wait_for_end(child);
  run.succeeded = WIFEXITED(status) && WEXITSTATUS(status) == 0;
  return run;
}

// The lock is an abstract socket's name, which needs no folder that all users share. Nothing listens on it.
std::optional<Descriptor> try_lock(const std::string& name) {
  Descriptor lock(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!lock) return lock;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  ("gpubench/" + name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  if (bind(lock.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return lock;
  if (errno == EADDRINUSE) return std::nullopt;
  return Descriptor();
}

}  // namespace gpubench
