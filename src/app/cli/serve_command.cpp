// `gpubench serve`: a request on each line of standard input, and its rows on a line of standard output.

#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>

#include "app/cli/outputs.h"
#include "app/cli/planner.h"
#include "base/error.h"
#include "results/json.h"
#include "results/json_text.h"
#include "results/summary.h"

namespace gpubench {
namespace {

constexpr std::size_t kMostRequestBytes = 1 << 20;
constexpr std::size_t kMostRequestsAtOnce = 128;

// The lines of standard input that are not blank. It keeps one byte more of a line than a request may have.
class RequestLines {
 public:
  // Gives nothing at the end of the input, or if no line has arrived and it may not wait.
  std::optional<std::string> next(bool may_wait) {
    for (pollfd input{STDIN_FILENO, POLLIN, 0};
         lines_.empty() && is_open_ && poll(&input, 1, may_wait ? -1 : 0) != 0;) {
      std::array<char, 1 << 16> piece{};
      const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
      if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      is_open_ = count > 0;
      for (const char letter : is_open_ ? std::string_view(piece.data(), count) : "\n") add(letter);
    }
    if (lines_.empty()) return std::nullopt;
    std::string line = std::move(lines_.front());
    lines_.pop_front();
    return line;
  }

 private:
  void add(char letter) {
    if (letter != '\n') {
      if (partial_.size() <= kMostRequestBytes) partial_ += letter;
      return;
    }
    if (partial_.find_first_not_of(" \t\r") != std::string::npos) lines_.push_back(partial_);
    partial_.clear();
  }

  std::deque<std::string> lines_;
  std::string partial_;
  bool is_open_ = true;
};

struct Served {
  Json id;
  PlannedRun run;
};

void reply_with_error(const Json& id, const std::string& message) {
  print(JsonObject{{"id", id}, {"error", message}}.line() + "\n");
}

bool is_standard_output(const std::filesystem::path& path) {
  struct stat named {};
  struct stat replies {};
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &replies) == 0 &&
         named.st_dev == replies.st_dev && named.st_ino == replies.st_ino;
}

// Sets the id as soon as it is known, so that an error can name its request.
void plan_request(const std::string& line, const Invocation& defaults, Planner& planner, Served& served) {
  if (line.size() > kMostRequestBytes)
    throw UsageError(fmt::format("request: it is over the limit of {} MiB", kMostRequestBytes >> 20));
  const JsonDocument document(line, "request");
  if (const std::optional<JsonValue> id = document.root().find("id")) {
    if (!id->is_text() && !id->is_number()) id->fail("expected a string or a number");
    served.id = id->is_text() ? Json(id->text()) : Json::verbatim(id->scalar_as_text());
  }
  Invocation invocation = defaults;
  invocation.spec = parse_spec(line, "request", {}, "id");
  served.run = planner.plan(invocation, true);
  const Options& options = served.run.options;
  if (options.is_true("dry-run")) options.find("dry-run")->fail("only `gpubench run` has it");
  const std::vector<Target> targets = choose_targets(options, Format::json, served.run.inputs);
  if (std::ranges::any_of(targets, is_standard_output, &Target::path))
    options.find_or_empty("output").fail("standard output is for the replies");
  served.run.sweep.destinations = open_destinations({targets.begin() + 1, targets.end()});
  planner.announce(served.run.notices);
}

// Returns the signal that has cut it short, or 0.
int answer(Served& served, Planner& planner) {
  SweepOutcome outcome;
  try {
    outcome = run_sweep(planner.make_ready(served.run));
    if (outcome.signal != 0) throw MachineError("gpubench was interrupted");
    if (only_op_errors(outcome.results)) throw UsageError(op_error_of(outcome.results).value_or(""));
  } catch (const std::runtime_error& error) {
    reply_with_error(served.id, error.what());
    return outcome.signal;
  }
  const Results& results = outcome.results;
  const auto as_json = [](const auto& part) { return Json::verbatim(to_json_line(part)); };
  print(JsonObject{{"id", served.id},
                   {"results", json_of_each(results.rows, as_json)},
                   {"tuned", tuned_json(results.rows)},
                   {"device", as_json(results.device)},
                   {"settings", as_json(results.settings)}}
            .line() +
        "\n");
  return 0;
}

}  // namespace

int serve_command(const Invocation& invocation) {
  Planner planner(true);
  RequestLines lines;
  while (std::optional<std::string> line = lines.next(true)) {
    std::vector<Served> batch;
    for (; line; line = batch.size() < kMostRequestsAtOnce ? lines.next(false) : std::nullopt) {
      try {
        plan_request(*line, invocation, planner, batch.emplace_back());
      } catch (const std::runtime_error& error) {
        reply_with_error(batch.back().id, error.what());
        batch.pop_back();
      }
    }
    for (Served& served : batch) {
      if (const int signal = answer(served, planner); signal != 0) return kSignalBase + signal;
    }
  }
  return kDone;
}

}  // namespace gpubench
