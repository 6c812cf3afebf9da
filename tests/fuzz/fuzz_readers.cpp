// Feeds mutated files to the readers. Anything but a result or a UsageError ends the program.
// Usage: fuzz_readers SECONDS FILE...

#include <fmt/core.h>

#include <array>
#include <random>

#include "core/error.h"
#include "core/text_file.h"
#include "measure/sampler.h"
#include "report/report.h"
#include "results/json.h"
#include "results/merge.h"
#include "sweep/sizes.h"
#include "sweep/spec.h"
#include "sweep/sweep.h"

namespace gpubench {
namespace {

// Mostly replaces one value, since most changes of bytes are only syntax errors.
std::string mutated(std::string text, std::mt19937& random) {
  static constexpr std::array kValues = {
      "0",       "-1",          "1e308",        "1e-308",  "9223372036854775807",
      "null",    "true",        "[]",           "{}",      "\"\"",
      "[[1]]",   "\"2^63\"",    "\"1..2^48\"",  "\"NaN\"", "\"all\"",
      "\"a=,\"", "\"\\u0000\"", "\"\xC3\x97\"", "\"x\"",   "\"/\"",
      "\xFF",    ".."};
  for (auto edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const std::size_t at = random() % text.size();
    const std::size_t colon = text.find(':', at);
    const char* value = kValues.at(random() % kValues.size());
    if (random() % 4 > 0 && colon != std::string::npos) {
      text.replace(colon + 1, text.find_first_of(",}", colon) - colon - 1, value);
    } else {
      text.replace(at, random() % 8 == 0 ? std::string::npos : random() % 3, random() % 2 == 0 ? value : "");
    }
  }
  return text;
}

void read_as_results(const std::string& text) {
  const Results results = parse_results(decode_text(text, "fuzz"), "fuzz");
  const Comparison comparison =
      compare_runs({results, results}, merge_parts({{"fuzz", results}}).results, {});
  for (const std::string& name : all_names<Format>()) {
    render(results, *from_name<Format>(name));
    render(comparison, results, results, *from_name<Format>(name), false);
  }
}

void read_as_spec(const std::string& text) {
  const Spec spec = parse_spec(decode_text(text, "fuzz"), "fuzz");
  const Request request =
      read_request(spec.sweeps.empty() ? spec.shared : spec.shared.overridden_by(spec.sweeps[0]));
  plan_sweep(request, DeviceKind::host, true,
             [](const Given&, const std::string& source) { return ProviderSource{source}; });
}

void read_as_sizes(const std::string& text) { parse_shapes({}, text); }

}  // namespace
}  // namespace gpubench

int main(int argc, char** argv) try {
  using namespace gpubench;
  std::vector<std::string> seeds = {"2^4..2^15x4k", "16x1m"};
  for (int i = 2; i < argc; ++i) seeds.push_back(read_text_file(argv[i], kMaxSpecBytes));
  std::mt19937 random(1);
  int accepted = 0;
  int inputs = 0;
  for (const double end = steady_now_ms() + 1e3 * std::stod(argv[1]); steady_now_ms() < end; ++inputs) {
    const std::string text = mutated(seeds[random() % seeds.size()], random);
    for (const auto read : {read_as_results, read_as_spec, read_as_sizes}) {
      try {
        read(text);
        ++accepted;
      } catch (const UsageError&) {
      }
    }
  }
  fmt::print("{} inputs, {} accepted\n", inputs, accepted);
  return accepted > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
