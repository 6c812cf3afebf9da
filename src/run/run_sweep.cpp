#include "run/run_sweep.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <set>
#include <span>

#include "base/error.h"
#include "results/json.h"
#include "results/summary.h"
#include "run/workers/supervisor.h"

namespace gpubench {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

// While it lives, the signals that would end the process are only noted.
class Interruptions {
 public:
  Interruptions() {
    caught_signal = 0;
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      struct sigaction action {};
      sigaction(kSignals.at(i), nullptr, &before_.at(i));
      const bool under_nohup = kSignals.at(i) == SIGHUP && before_.at(i).sa_handler == SIG_IGN;
      const auto note = [](int number) { caught_signal = number; };
      action.sa_handler = under_nohup || kSignals.at(i) == SIGPIPE ? SIG_IGN : +note;
      sigaction(kSignals.at(i), &action, nullptr);
    }
  }
  ~Interruptions() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals.at(i), &before_.at(i), nullptr);
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
  std::array<struct sigaction, kSignals.size()> before_{};
};

bool is_taken(const std::filesystem::path& name) {
  struct stat status {};
  return lstat(name.c_str(), &status) == 0;
}

bool is_name_of(const Descriptor& file, const std::filesystem::path& name) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.get(), &opened) == 0 && lstat(name.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

// Runs that share a folder rename their journals one at a time, while they hold this lock.
Descriptor lock_folder_of(const std::filesystem::path& file) {
  Descriptor folder(open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Someone else's lock on the folder must not stop the run.
  constexpr int kMostTries = 200;
  for (int tries = 0;
       tries < kMostTries && flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries)
    usleep(1000);
  return folder;
}

// The finished rows on disk, as FILE.partial, in case the run is killed before it writes FILE.
// If none can be made, it keeps nothing. After a write has failed, it keeps the rows that it has.
class Journal {
 public:
  // The journal of an earlier run becomes FILE.partial2, or the next free number.
  void start(const std::filesystem::path& beside, const std::string& first_line) {
    if (beside.empty()) return;
    path_ = beside.string() + ".partial";
    const Descriptor lock = lock_folder_of(path_);
    if (is_taken(path_)) {
      int number = 2;
      while (is_taken(path_.string() + std::to_string(number))) ++number;
      earlier_ = path_.string() + std::to_string(number);
      if (std::rename(path_.c_str(), earlier_.c_str()) != 0) path_ = std::exchange(earlier_, {});
    }
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    append(first_line);
  }

  void add_row(const std::string& line) { rows_ += append(line) ? 1 : 0; }

  // If it has no rows, the earlier run's journal gets its name back.
  void remove() {
    const Descriptor lock = lock_folder_of(path_);
    unlink(path().c_str());
    if (rows_ == 0 && !earlier_.empty() && !is_taken(path_))
      static_cast<void>(std::rename(earlier_.c_str(), path_.c_str()));
  }

  // Its name now, since a later run with the same output renames it. Empty if it has none.
  std::filesystem::path path() const {
    std::error_code ignored;
    if (is_name_of(file_, path_)) return path_;
    for (const auto& entry : std::filesystem::directory_iterator(path_.parent_path(), ignored)) {
      if (entry.path().string().starts_with(path_.string()) && is_name_of(file_, entry.path()))
        return entry.path();
    }
    return {};
  }

  std::size_t rows() const { return rows_; }

 private:
  // Nothing may follow a line that was cut off.
  bool append(const std::string& line) {
    failed_ = failed_ || !write_all(file_.get(), line + "\n");
    return !failed_;
  }

  std::filesystem::path path_;
  std::filesystem::path earlier_;
  Descriptor file_;
  std::size_t rows_ = 0;
  bool failed_ = false;
};

std::filesystem::path first_file(const std::vector<Destination>& destinations) {
  for (const Destination& destination : destinations) {
    if (!destination.output.file().empty()) return destination.output.file();
  }
  return {};
}

// Writes the regular files, or else all the others, and returns whether every one of them was written.
bool write_each(const std::vector<Destination>& destinations, bool files, const Results& results,
                std::vector<std::string>& failures) {
  const std::size_t earlier_failures = failures.size();
  for (const Destination& destination : destinations) {
    try {
      if (destination.output.file().empty() != files) destination.output.write(destination.render(results));
    } catch (const MachineError& error) {
      failures.emplace_back(error.what());
    }
  }
  return failures.size() == earlier_failures;
}

// Files come first, because a reader of the pipe may look at them as soon as it has its text.
void write_results(const std::vector<Destination>& destinations, const Results& results, Journal& journal,
                   std::vector<std::string>& failures) {
  if (write_each(destinations, true, results, failures) || journal.rows() == 0) {
    journal.remove();
  } else {
    failures.push_back(fmt::format("`gpubench report {}` reads {} of the {}", journal.path().string(),
                                   journal.rows(), counted(results.rows.size(), "row")));
  }
  write_each(destinations, false, results, failures);
}

// Writes rows to the destinations that stream.
class RowStream {
 public:
  explicit RowStream(std::vector<Destination>& destinations) {
    for (const Destination& destination : destinations) {
      if (destination.streams) outputs_.push_back(destination.output);
    }
    std::erase_if(destinations, [](const Destination& destination) { return destination.streams; });
  }

  void write(const std::vector<Row>& rows, std::vector<std::string>& failures) {
    for (const Row& row : outputs_.empty() ? std::span<const Row>() : rows) {
      const std::string line = to_json_line(row) + "\n";
      if (!written_.insert(digest_of(line)).second) continue;
      try {
        for (const Output& output : outputs_) output.write(line);
      } catch (const MachineError& error) {
        failures.emplace_back(error.what());
        outputs_.clear();
      }
    }
  }

 private:
  std::vector<Output> outputs_;
  std::set<std::string> written_;
};

// Whether the job's last provider is there only to be compared with.
bool has_guest(const Job& job, const std::string& baseline) {
  const ProviderSpec& last = job.providers.back();
  return job.providers.size() > 1 && last.label == baseline && last.tuned_from.empty();
}

}  // namespace

std::vector<Job> split_by_provider(const std::vector<Job>& jobs, const Settings& settings) {
  const std::string& baseline = settings.baseline;
  std::vector<Job> parts;
  for (const Job& job : jobs) {
    const auto first = std::ssize(parts);
    for (const ProviderSpec& provider : job.providers) {
      if (std::ssize(parts) == first || provider.tuned_from.empty() ||
          provider.tuned_from != parts.back().providers[0].tuned_from)
        parts.push_back({job.op, job.point});
      parts.back().providers.push_back(provider);
    }
    const auto own = std::find_if(parts.begin() + first, parts.end(), [&](const Job& part) {
      return std::ranges::count(part.providers, baseline, &ProviderSpec::label) > 0;
    });
    if (own == parts.end() || !settings.timed) continue;
    std::rotate(parts.begin() + first, own, own + 1);
    ProviderSpec guest = *std::ranges::find(job.providers, baseline, &ProviderSpec::label);
    guest.tuned_from.clear();
    for (Job& part : std::span(parts).subspan(first + 1)) part.providers.push_back(guest);
  }
  return parts;
}

SweepOutcome run_sweep(const SweepRun& run) {
  const Interruptions interruptions;
  Results results = run.header;
  results.device.id = run.devices.front();
  Journal journal;
  std::vector<std::vector<Row>> rows_of_job(run.jobs.size());
  std::size_t jobs_done = 0;
  std::vector<Job> jobs = run.jobs;
  std::vector<Destination> destinations = run.destinations;
  RowStream stream(destinations);
  std::vector<std::string> failures;

  const std::string& baseline = results.settings.baseline;
  // A baseline that has failed would only fail again beside each of the others.
  const auto leave_out_baseline = [&](std::size_t own) {
    for (std::size_t at = own + 1; at < jobs.size() && has_guest(jobs[at], baseline); ++at)
      jobs[at].providers.pop_back();
  };
  const auto started = [&](const DeviceInfo& device) {
    results.device = device;
    journal.start(first_file(run.destinations), journal_first_line(results));
  };
  const auto finished = [&](std::size_t job, std::vector<Row> rows) {
    if (run.apart && has_guest(jobs[job], baseline)) rows.pop_back();
    for (const Row& row : rows) {
      if (run.apart && row.provider == baseline && row.status != Status::ok) leave_out_baseline(job);
    }
    if (!results.settings.sanitize) stream.write(rows, failures);
    if (!std::exchange(rows_of_job[job], std::move(rows)).empty()) return;  // a correction
    for (const Row& row : rows_of_job[job]) journal.add_row(to_json_line(row));
    ++jobs_done;
    if (run.progressed) run.progressed(jobs_done);
  };
  // Once the only reader has gone, there is nobody to run for.
  const auto interrupted = [&] { return caught_signal != 0 || (!failures.empty() && destinations.empty()); };
  try {
    supervise({jobs, run.devices, results.settings, run.worker, started, finished, interrupted, run.pool,
               run.apart});
    if (results.settings.sanitize)
      sanitize(run.sanitizer, run.jobs, run.devices.front(), results.settings, interrupted, rows_of_job);
  } catch (const MachineError& error) {
    failures.emplace_back(error.what());
  }
  if (run.stopped) run.stopped();

  for (std::vector<Row>& rows : rows_of_job) std::ranges::move(rows, std::back_inserter(results.rows));
  results.complete = jobs_done == run.jobs.size() && !(results.settings.sanitize && interrupted());
  // A run that measured nothing must not cost the user an earlier file.
  if ((results.complete || jobs_done > 0) && !only_op_errors(results)) {
    write_results(destinations, results, journal, failures);
    stream.write(results.rows, failures);
  } else {
    journal.remove();
  }
  if (!failures.empty()) throw MachineError(join(failures, "; "));
  return {std::move(results), caught_signal};
}

void write_all(const std::vector<Destination>& destinations, const Results& results) {
  std::vector<std::string> failures;
  Journal none;
  write_results(destinations, results, none, failures);
  if (!failures.empty()) throw MachineError(join(failures, "; "));
}

}  // namespace gpubench
