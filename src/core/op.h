// The Op interface, the catalogue of ops, and the jobs that name them.

#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/oracle.h"
#include "core/provider.h"
#include "core/settings.h"

namespace gpubench {

// With `any`, the way in which a value is written decides its type.
enum class ParamKind { number, whole, boolean, text, any };
constexpr auto names_of(ParamKind) { return name_list("float", "int", "bool", "text", "any"); }

struct ParamInfo {
  std::string name;
  ParamKind kind = ParamKind::number;
  std::optional<ParamValue> default_value;  // without one, a sweep must give a value
  std::vector<std::string> choices;         // of a text, unless it may be any
  double minimum = -std::numeric_limits<double>::infinity();
  double maximum = std::numeric_limits<double>::infinity();
  std::string if_absent;  // says what the op does without a value; a case then need not have one
};

class Catalogue;
class Op;
using Ops = std::vector<std::shared_ptr<const Op>>;

// The parameter that gives an op a matrix product of its own, with this inner size.
constexpr const char* kHidden = "hidden";

// What a user may ask of an op.
struct OpInfo {
  std::string name;
  std::vector<std::string> aliases;
  std::string summary;
  std::string family;
  std::string source;         // where a user's op is defined; empty for a built-in one
  std::string digest;         // of that definition
  std::vector<DType> dtypes;  // the first is the default; none if the op fixes its own
  std::vector<Mode> modes;
  std::vector<Layout> layouts = {Layout::packed};
  std::vector<std::string> dimensions;  // of its shape: {"rows", "d"} or {"n"}; none if it fixes its own
  std::vector<Shape> default_sizes = {{2048}, {4096}, {14336}};  // as entries of --sizes
  std::vector<Shape> host_sizes;  // the host's, where those are too large for it
  Shape largest_shape;            // empty if only the count of elements is limited
  std::vector<ParamInfo> params;
  std::string default_providers = "fused,naive";
  std::string default_baseline = "naive";
  bool is_problem_file = false;  // in the format of another harness, whose kernels expect the default stream
  std::vector<Params> workload;  // if it has any, each is a case
  Ops members;                   // of a folder of problems, which stands for them
  bool unreadable = false;       // a folder's member that is there so that its rows can say why
  std::vector<std::string> notices;  // what was left out of its folder or its workload

  bool built_in() const { return source.empty(); }
  bool makes_own_inputs() const { return family == "python"; }  // with a user's code
  bool takes_hidden() const;
  // In a source, a tab and a workload's path may follow the file's.
  std::string file() const { return source.substr(0, source.find('\t')); }
};

// No case may have more elements in its shape, padding included, so that byte counts fit 64 bits.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

class Op {
 public:
  explicit Op(OpInfo info) : info_(std::move(info)) {}
  virtual ~Op() = default;

  const OpInfo& info() const { return info_; }

  // It has the op's defaults, and no shape yet.
  Case default_case() const;

  // The op whose default providers and baseline suit this case.
  virtual const OpInfo& compared_as(const Case& /*point*/) const { return info_; }

  // Gives a case that has its shape the one spelling that its id needs, by filling in or dropping parameters.
  // Throws UsageError if they do not fit together.
  virtual void settle(Case& /*point*/) const {}

  // "gelu_and_mul/fwd/bf16/4096x4096", then whatever is not the default:
  // "/split", "/pad=3", "/offset=1", "/threshold=0.5", "/inputs=zeros".
  std::string case_id(const Case& point) const;

  // All that is known without a device. A user's op has no tensors until its oracle has run its code.
  Problem resolve(const Case& point) const;

  // Throws OutOfMemory, BrokenOp, or Declined if the op has no such case.
  virtual std::unique_ptr<Oracle> oracle(Problem problem, Device& device, const Settings& settings) const = 0;

  // Small cases that are like this one but hard to get right: awkward values, widths and addresses.
  virtual std::vector<Case> hard_cases(const Case& point) const = 0;

  // One that is too large for 32-bit offsets or for a grid's y, and too slow for the host.
  virtual std::optional<Case> huge_case(const Case& /*point*/) const { return std::nullopt; }

  // Prepares the op's own provider of this name, such as `fused`.
  virtual Prepared prepare(const std::string& provider, const Problem& problem, Device& device) const = 0;

  // The source of a plug-in for its forward pass: a .cu file, or a .cpp file for the host.
  virtual std::string starter(DeviceKind device) const = 0;

  // The kernel of `fused` for this case, as a CUDA file that stands alone. Throws UsageError if it has none.
  virtual std::string fused_source(const Case& point, Catalogue& catalogue) const;

 private:
  virtual void add_tensors(Problem& problem) const = 0;
  virtual Traffic traffic_of(const Problem& problem) const { return traffic_of_tensors(problem); }

  OpInfo info_;
};

// The ops that one run knows: the built-in ones, and the users' that it has loaded.
class Catalogue {
 public:
  // Reads a user's op, or throws UsageError.
  using Loader = std::function<std::shared_ptr<const Op>(const std::string& source)>;

  explicit Catalogue(Ops built_in, Loader loader = {})
      : named_(std::move(built_in)), loader_(std::move(loader)) {}

  // The ops that find() knows.
  const Ops& named() const { return named_; }

  // Finds an op by any of its names, in any spelling. Returns null if there is none.
  const Op* find(std::string_view name) const;

  // The op that resolved the problem, built in or a user's.
  const Op& op_of(const Problem& problem) const;

  // Each source is read once. Throws UsageError.
  const Op& load(const std::string& source);

  // Loads an op that find() then gives in place of any other of its name.
  void add(const std::string& source);

 private:
  Ops named_;
  Ops loaded_;
  Loader loader_;
};

// A provider as the user named it: `label=source`, or the source alone, which is then its label.
struct ProviderSpec {
  std::string label;
  std::string source;
  std::vector<std::string> compiler_flags;
  std::string tuned_from;    // the label of the provider that this is a variant of, if it is one
  FatalTrials fatal_trials;  // on one job; only the supervisor sets them
  bool operator==(const ProviderSpec&) const = default;
};

// A case and the providers that are compared on it. The catalogue must outlive it.
struct Job {
  const Op* op = nullptr;
  Case point;
  std::vector<ProviderSpec> providers;

  std::string id() const { return op->case_id(point); }
};

}  // namespace gpubench
