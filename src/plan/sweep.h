// What one sweep stands for: its ops, their cases and their providers.

#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/op.h"
#include "plan/options.h"
#include "plan/traces/trace.h"

namespace gpubench {

// The ops that an `op` option names, each once. A user's op is loaded into the catalogue, with the
// `workload` option if there is one. A folder is one op, which has members.
std::vector<const Op*> parse_ops(const Given& given, Catalogue& catalogue, const Given* workload = nullptr);
bool names_all_ops(const Given& given);
std::vector<std::string> op_names(const Catalogue& catalogue);

struct SweptOp {
  const Op* op;
  Options options;
  TracedCalls calls;  // if a trace gives the shapes
};

struct SweepOps {
  std::vector<SweptOp> ops;
  std::set<std::string> problem_files;  // and folders, as they were named
  std::vector<std::string> notices;
};

// A sweep's ops, with each folder's problems in its place. A problem of a folder gets only the parameters
// that it has, and is left out if it needs another. A parameter that none has is refused.
SweepOps ops_of_sweep(const Options& sweep, Catalogue& catalogue);

struct CaseRules {
  DeviceKind device = DeviceKind::cuda;  // the host's default shapes are smaller
  bool lenient = false;                  // what an op lacks is left out and counted, not refused
  const TracedCalls* traced = nullptr;   // the op's calls, if a trace gives the shapes
};

struct Expansion {
  std::vector<Case> cases;
  std::vector<std::string> left_out;  // "clamp_position with dtype bf16"
  bool used_tokens = false;
  std::map<std::string, std::string> unused_params;  // why each --param changes no case; empty if it does
  TracedCalls other_modes;                           // the calls whose mode was not asked for
};

// Every case of one op in one sweep. Throws UsageError, also beyond kMaxCases.
Expansion expand_cases(const Options& sweep, const Op& op, CaseRules rules);

struct ProviderSource {
  std::string source;     // a built-in's proper name, or with an absolute path
  bool built_in = false;  // if not, it is the user's code
  bool compiled = false;  // compiler flags apply to it
  bool solution = false;  // a file or folder of solutions to problem files
  std::optional<std::string>
      parameters;  // a Python function's, as text, if they are known without running it
};

// Understands one entry of `providers`, without its label, or fails `given`.
using FindProvider = std::function<ProviderSource(const Given& given, const std::string& text)>;

struct ProviderList {
  std::vector<ProviderSpec> providers;
  std::vector<std::string> code_from_spec;  // what a spec, and not the command line, asks to run
  std::vector<std::string> solutions;
  bool any_compiled = false;
  bool has_pattern = false;
};

// An entry of `providers` such as tries/*.py:run, once for each file that matches. Nothing if it is no
// pattern.
std::optional<std::vector<std::string>> matches_of(const Given& given, const std::string& entry);

// The providers of one op in one sweep, with a variant for every combination of `tune` that each takes.
ProviderList list_providers(const Options& sweep, const OpInfo& op, const FindProvider& find);

// Adds the provider unless it is there. Throws UsageError if another one has its label.
void add_provider(std::vector<ProviderSpec>& providers, const ProviderSpec& provider);

// "silu_and_mul (96 calls, 2 shapes), silu_and_mul bwd (32 calls, 1 shape)"
std::string in_words(const TracedCalls& calls, bool with_dtypes = false);

// Deals a trace's calls to the ops of a sweep. It reads each list of files once, however many sweeps name it.
class Traces {
 public:
  explicit Traces(std::vector<std::string>& notices) : notices_(notices) {}

  // The sweep's ops, or else the trace's, with their calls. It says what it found and what it leaves out.
  // The sweep must have a trace. Throws UsageError.
  std::vector<std::pair<const Op*, TracedCalls>> calls_of_ops(const Options& sweep, Catalogue& catalogue);

  // A key that is equal for all sweeps that name the same files.
  static std::string files_of(const Given& given);

 private:
  const Trace& read(const Given& given);
  void note(const Given& given, const std::string& text);

  std::vector<std::string>& notices_;
  std::map<std::string, Trace> traces_;
};

// The cases for an op's calls. `point` has the values of the sweep's options, which replace the trace's.
// Calls that then differ in nothing are added up. Throws UsageError.
std::vector<Case> traced_cases(const TracedCalls& calls, const Options& sweep, const OpInfo& op,
                               const Case& point);

// The calls that traced_cases() takes for none of these points, when an option gives their modes.
TracedCalls calls_of_other_modes(TracedCalls calls, const std::vector<Case>& points);

}  // namespace gpubench
