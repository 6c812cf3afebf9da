// The commands of the executable, and the parsing of their arguments.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "app/setup.h"

namespace gpubench {

enum ExitStatus {
  kDone = 0,
  kFailed = 1,
  kBadInput = 2,
  kMachine = 3,
  kRegression = 4,
  kCannotJudge = 5,
  kSignalBase = 128
};

struct Invocation {
  Options options;
  std::vector<std::string> operands;
  std::vector<std::string> words;  // the whole command line
  std::optional<Spec> spec;        // a served request, for which the options are only defaults
};

struct Command {
  std::string_view name;
  std::string_view summary;
  std::vector<OptionInfo> options;
  int (*run)(const Invocation&);
  std::string_view operands;  // as the help shows them
  std::size_t fewest_operands = 0;
  std::size_t most_operands = 0;
};

// Each returns its exit status. main.cpp has the table of their names and options.
int run_command(const Invocation& invocation);
int check_command(const Invocation& invocation);
int serve_command(const Invocation& invocation);
int list_command(const Invocation& invocation);
int compare_command(const Invocation& invocation);
int history_command(const Invocation& invocation);
int report_command(const Invocation& invocation);
int merge_command(const Invocation& invocation);
int new_command(const Invocation& invocation);
int selftest_command(const Invocation& invocation);

// `arguments` are those after the command's name. Gives nothing if they ask for help. Throws UsageError.
std::optional<Invocation> parse_arguments(const Command& command, std::vector<std::string> arguments);

// The command's usage and its flags, which are in groups if there are many.
std::string help_text(const Command& command);

}  // namespace gpubench
