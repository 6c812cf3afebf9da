// The executable: its table of commands, and the exit status for each kind of exception.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "app/cli/command.h"
#include "app/cli/outputs.h"
#include "base/error.h"

namespace gpubench {
namespace {

// A command's own options, and then these of `run`.
std::vector<OptionInfo> options_of(std::vector<OptionInfo> own, const std::vector<std::string_view>& of_run) {
  for (const std::string_view name : of_run) own.push_back(*find_option(name));
  return own;
}

std::vector<Command> command_table() {
  using enum Arity;
  using enum Scope;
  std::vector<OptionInfo> timed = option_table();
  timed.push_back({"watch", "", flag, run, "", "Run again whenever a file of the run changes, until Ctrl-C"});
  std::vector<OptionInfo> serve = option_table();
  std::erase_if(serve, [](const OptionInfo& info) {
    return std::ranges::count(name_list("format", "json", "output", "metrics", "dry-run", "require-all"),
                              info.name) > 0;
  });
  std::vector<OptionInfo> check = timed;
  std::erase_if(check, [](const OptionInfo& info) { return info.scope == timing; });
  const auto output = options_of({}, {"format", "json", "output", "metrics"});
  const auto gate = options_of(
      {{"threshold", "", one, run, "PERCENT", "Fail on a slowdown that exceeds this beyond the noise (5)"},
       {"normalize", "", one, run, "limit", "Compare shares of the limit in place of times"},
       {"allow", "", list, run, "A,B",
        "Judge despite: missing, failing, checks, noisy, incomplete, device, timer, cache, context, op"},
       {"format", "", one, run, "FORMAT", "table, markdown, json, html (table)"}},
      {"json", "output"});
  auto history = gate;
  history.insert(
      history.begin() + 1,
      {"accept", "", list, run, "COMMIT",
       "Make the rows and times of this commit, or of the run with this start time, the new base"});
  auto starter = options_of(
      {{"fused", "", flag, run, "", "Print the finished kernel of a file's formula, for one case"}},
      {"param", "sizes", "dtype", "python"});
  starter.push_back({"device", "", one, run, "DEVICE", "cuda for a .cu file, host for a .cpp file (cuda)"});
  auto selftest = options_of({}, {"device", "seed", "budget"});
  selftest.push_back({"trials", "", one, run, "N", "Trials for each rate (100)"});

  // clang-format off
  return {
      {"run", "Check and time a sweep", timed, run_command},
      {"check", "Check a sweep, on the hard inputs too, without timing it", check, check_command},
      {"serve", "Answer each line of JSON on standard input with its rows; flags are their defaults", serve, serve_command},
      {"list", "Show what is available, and why something is not", options_of({}, {"python"}), list_command,
       "ops|providers|devices|presets|probes", 1, 1},
      {"compare", "The regression gate: a new run against one or more old ones", gate, compare_command,
       "OLD.json... NEW.json", 2, SIZE_MAX},
      {"history", "Find the steps and drifts in saved runs, and the commits that brought them", history,
       history_command, "FILE|FOLDER...", 1, SIZE_MAX},
      {"report", "Render saved results in any format", output, report_command, "RESULTS.json", 1, 1},
      {"merge", "Join the shards of a sweep", output, merge_command, "A.json B.json ...", 1, SIZE_MAX},
      {"new", "Print a starter kernel for an op; `new op` prints a starter op", starter, new_command,
       "OP|FILE.py|op", 1, 1},
      {"selftest", "Measure the harness itself on this device", selftest, selftest_command}};
  // clang-format on
}

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      "gpubench checks GPU kernels against an fp64 reference, and times them.\n\n"
      "  gpubench --op gelu_and_mul --sizes 4096,8192 --dtype bf16\n"
      "  gpubench new silu_and_mul > mine.cu && gpubench --op silu_and_mul --providers fused,mine.cu\n"
      "  gpubench new op > rms_norm.py && gpubench --op rms_norm.py\n"
      "  gpubench --preset headline -o new.json && gpubench compare old.json new.json\n\n";
  for (const Command& command : commands) text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  return text +
         "\n`gpubench COMMAND --help` lists a command's flags. With no command, flags are those of `run`.\n";
}

int dispatch(const std::vector<std::string>& words) {
  if (words.size() == 4 && words[1] == kWorkerFlag)
    return run_worker({std::stoi(words[2]), std::stoi(words[3])}, native_worker_parts());
  const std::vector<Command> commands = command_table();
  if (words.size() == 1 || words[1] == "help" || words[1] == "--version") {
    print(words.size() > 1 && words[1] == "--version" ? version_line() : overview(commands));
    return kDone;
  }
  const bool named = !words[1].starts_with('-');
  const auto command = std::ranges::find(commands, named ? canonical_name(words[1]) : "run", &Command::name);
  if (command == commands.end())
    throw UsageError(unknown_name_message("command", words[1], names_in(commands, &Command::name)));
  std::optional<Invocation> invocation =
      parse_arguments(*command, {words.begin() + (named ? 2 : 1), words.end()});
  if (!invocation) {
    print((named ? "" : overview(commands) + "\n") + help_text(*command));
    return kDone;
  }
  invocation->words = words;
  invocation->words[0] = "gpubench";
  return command->run(*invocation);
}

// The next file or socket to be opened would otherwise take the place of a stream that the caller closed.
// Writing the results to a closed standard output still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int failing(const std::exception& error, ExitStatus status) {
  notice(error.what());
  return status;
}

}  // namespace
}  // namespace gpubench

int main(int argc, char** argv) {
  using namespace gpubench;
  occupy_closed_streams();
  // A closed pipe or a file size limit then fails a write, which gets a message.
  for (const int number : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(number, SIG_IGN));
  try {
    return dispatch({argv, argv + argc});
  } catch (const UsageError& error) {
    return failing(error, kBadInput);
  } catch (const MachineError& error) {
    return failing(error, kMachine);
  } catch (const std::exception& error) {
    return failing(error, kFailed);
  }
}
