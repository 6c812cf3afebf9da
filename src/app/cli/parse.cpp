// Parses a command's arguments with CLI11, and words its help.

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <algorithm>
#include <utility>

#include "app/cli/command.h"
#include "base/error.h"
#include "base/files.h"
#include "report/formats/terminal.h"

namespace gpubench {
namespace {

struct FlagGroup {
  std::string_view title;
  std::vector<std::string_view> names;
};

const std::vector<FlagGroup>& flag_groups() {
  static const std::vector<FlagGroup> groups = {
      {"What to run",
       {"op", "providers", "baseline", "sizes", "tokens", "shape", "dtype", "mode", "param", "hidden"}},
      {"Cases from a file", {"preset", "config", "model", "tp", "trace", "trace-bins", "workload"}},
      {"How the inputs lie, and what they hold", {"layout", "row-pad", "offset", "inputs", "seed"}},
      {"Is it right?", {"check", "accuracy", "rtol", "atol", "require", "sanitize", "require-all"}},
      {"How it is timed", {"timer", "cache", "context", "spacer", "warmup", "iters", "budget"}},
      {"Why is it slow?", {"explain", "probe"}},
      {"Building your providers", {"include", "define", "compiler-flag", "tune", "python"}},
      {"Where it runs", {"device", "devices", "shard", "timeout", "watch"}},
      {"What fails the gate", {"threshold", "accept", "normalize", "allow"}},
      {"Output", {"format", "json", "output", "metrics", "tag", "dry-run"}}};
  return groups;
}

std::string flag_lines(const OptionInfo& info) {
  constexpr std::size_t kIndent = 30;
  constexpr std::size_t kRoom = kTerminalWidth - kIndent;
  std::string start =
      fmt::format("  {}{}--{} {}", info.letter.empty() ? "" : "-",
                  info.letter.empty() ? "" : std::string(info.letter) + ",", info.name, info.value_name);
  std::string text;
  for (const std::string& line : wrapped(info.help, kRoom, kRoom))
    text += fmt::format("{:<{}} {}\n", std::exchange(start, ""), kIndent - 1, line);
  return text;
}

// "usage: gpubench report RESULTS.json [flags]"
std::string usage_of(const Command& command) {
  return fmt::format("usage: gpubench {} {}{}[flags]", command.name, command.operands,
                     command.operands.empty() ? "" : " ");
}

// Flags are names like any other: --Row_Pad is --row-pad.
void normalize_flag(std::string& argument) {
  if (!argument.starts_with("--")) return;
  const std::size_t length = std::min(argument.find('='), argument.size());
  std::string flag = canonical_name(argument.substr(0, length));
  std::ranges::replace(flag, '_', '-');
  argument.replace(0, length, flag);
}

CLI::Option* add_option(CLI::App& app, const Command& command, const OptionInfo& info) {
  const std::string names =
      (info.letter.empty() ? "" : fmt::format("-{},", info.letter)) + fmt::format("--{}", info.name);
  if (info.arity == Arity::flag) return app.add_flag(names);
  // `--sizes 4096, 8192` arrives as two words; with no operands, the second can only be the list's.
  return app.add_option(names)->take_all()->allow_extra_args(
      command.most_operands == 0 && (info.arity == Arity::list || info.name == "shape"));
}

// Joins the words of `--shape 4096, 4096`.
std::vector<std::string> joined_at_commas(const std::vector<std::string>& words) {
  std::vector<std::string> joined;
  for (const std::string& word : words) {
    if (!joined.empty() && (joined.back().ends_with(',') || word.starts_with(','))) {
      joined.back() += word;
    } else {
      joined.push_back(word);
    }
  }
  return joined;
}

// What describes a sweep reaches the workers and the results as JSON, which holds only Unicode.
void check_encoding(const OptionInfo& info, const std::vector<std::string>& words) {
  if (info.scope != Scope::sweep || info.name == "model") return;
  for (const std::string& word : words) {
    if (!is_utf8(word))
      throw UsageError(fmt::format("--{}: '{}' is not UTF-8", info.name, shortened(as_utf8(word))));
  }
}

void check_operands(const Command& command, const std::vector<std::string>& operands) {
  const auto flags =
      names_in(command.options, [](const OptionInfo& info) { return "--" + std::string(info.name); });
  for (const std::string& operand : operands) {
    if (!operand.starts_with('-')) continue;
    const std::string flag = shortened(operand.substr(0, operand.find('=')));
    throw UsageError(fmt::format("unknown flag '{}'; {}`gpubench {} --help` lists the flags", flag,
                                 did_you_mean(flag, flags), command.name));
  }
  const std::string usage = usage_of(command);
  if (operands.size() < command.fewest_operands) throw UsageError("too few arguments; " + usage);
  if (operands.size() > command.most_operands)
    throw UsageError(
        fmt::format("unexpected argument '{}'; {}", shortened(operands[command.most_operands]), usage));
}

}  // namespace

std::string help_text(const Command& command) {
  constexpr std::size_t kMostUngrouped = 5;
  std::string text = fmt::format("{}\n{}\n", command.summary, usage_of(command));
  std::vector<OptionInfo> rest = command.options;
  const bool grouped = rest.size() > kMostUngrouped;
  for (const FlagGroup& group : flag_groups()) {
    std::string lines;
    for (const std::string_view name : group.names) {
      const auto info = std::ranges::find(rest, name, &OptionInfo::name);
      if (!grouped || info == rest.end()) continue;
      lines += flag_lines(*info);
      rest.erase(info);
    }
    if (!lines.empty()) text += fmt::format("\n{}\n{}", group.title, lines);
  }
  rest.push_back({"help", "h", Arity::flag, Scope::run, "", "Print this help"});
  text += grouped ? "\nOther flags\n" : "\nFlags\n";
  for (const OptionInfo& info : rest) text += flag_lines(info);
  return text + (command.options.empty() ? "" : "\nA default is in parentheses.\n");
}

std::optional<Invocation> parse_arguments(const Command& command, std::vector<std::string> arguments) {
  CLI::App app;
  app.allow_extras();
  std::vector<CLI::Option*> options;
  options.reserve(command.options.size());
  for (const OptionInfo& info : command.options) options.push_back(add_option(app, command, info));

  std::ranges::for_each(arguments, normalize_flag);
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  Invocation invocation{.operands = app.remaining()};
  check_operands(command, invocation.operands);
  for (std::size_t i = 0; i < options.size(); ++i) {
    const OptionInfo& info = command.options[i];
    if (options[i]->count() == 0) continue;
    const std::vector<std::string>& words = options[i]->results();
    check_encoding(info, words);
    invocation.options.set(std::string(info.name), {info.name == "shape" ? joined_at_commas(words) : words,
                                                    fmt::format("--{}", info.name)});
  }
  return invocation;
}

}  // namespace gpubench
