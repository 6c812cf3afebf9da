// Compiles many providers at once, before the first of them runs. It only fills the caches on disk, so no row
// depends on it, and the worker waits meanwhile, so it is never beside a timing.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/op.h"

namespace gpubench {

// One provider's compiling, or a share of it.
struct AheadBuild {
  ProviderSpec provider;
  std::string op_source;
  const Problem* problem = nullptr;  // null if its case has yet to be opened
  int share = 0;
  int shares = 1;
  double timeout_s = 0;
};

struct AheadCompiler {
  // The most processes that the build can use, which is 0 if it has nothing to compile.
  std::function<int(const AheadBuild&, Device&)> most_shares;
  // Runs in a fork of the worker, which cannot use the card. Gives whether another shape may need more.
  std::function<bool(const AheadBuild&, Device&)> compile;
};

// The supervisor's side: the providers that no worker has been told of.
class BuildQueue {
 public:
  void add(const std::vector<Job>& jobs);

  // For the worker that gets this job next: the providers of its case, and any others that are new.
  std::optional<std::string> take_before(const Job& job);

 private:
  using Builds = std::set<std::string>;  // each as JSON
  std::map<std::string, Builds> of_case_;
  Builds new_;
};

// The worker's side.
class BuildPool {
 public:
  explicit BuildPool(AheadCompiler compiler) : compiler_(std::move(compiler)) {}

  void receive(const std::string& line);

  // Compiles what it has received, on all cores. `progressed` is called as each build starts.
  void compile(const Problem& problem, Device& device, double timeout_s,
               const std::function<void()>& progressed);

  // The providers' files may have changed.
  void forget() { settled_.clear(); }

 private:
  AheadCompiler compiler_;
  std::vector<AheadBuild> now_;  // of the next job's case
  std::vector<AheadBuild> later_;
  std::set<std::string> settled_;  // builds that another shape would only repeat
};

}  // namespace gpubench
