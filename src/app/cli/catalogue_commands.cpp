// `gpubench list` shows what a run can name, and `gpubench new` prints a starter kernel or op.

#include <fmt/core.h>
#include <algorithm>
#include <set>
#include <utility>

#include "app/cli/command.h"
#include "app/cli/outputs.h"
#include "base/program.h"
#include "core/measurement.h"
#include "ops/user/family.h"
#include "plan/spec.h"
#include "plan/sweep.h"
#include "providers/kinds.h"
#include "report/formats/terminal.h"

namespace gpubench {
namespace {

enum class Topic { ops, providers, devices, presets, probes };
constexpr auto names_of(Topic /*topic*/) {
  return name_list("ops", "providers", "devices", "presets", "probes");
}

template <class Enum>
std::string names(const std::vector<Enum>& values) {
  return join(names_in(values, name_of<Enum>), " ");
}

std::string param_text(const ParamInfo& param) {
  const std::string choices = param.choices.empty() ? "" : " (" + join(param.choices, ", ") + ")";
  return param.name + "=" + to_text(param.default_value.value_or(param.if_absent)) + choices;
}

// Many ops share their parameters, so each names the earlier op that has the most of its own and no others.
Section list_ops() {
  Section section{.columns = {{"op"}, {"dtypes"}, {"modes"}, {"result"}}};
  const std::shared_ptr<Catalogue> catalogue = make_catalogue();
  std::vector<std::pair<std::string, std::set<std::string>>> listed = {{}};
  for (const auto& op : catalogue->named()) {
    const OpInfo& info = op->info();
    section.rows.push_back({{info.name}, {names(info.dtypes)}, {names(info.modes)}, {info.summary}});
    std::set<std::string> own;
    for (const ParamInfo& param : info.params) own.insert(param_text(param));
    const auto [like, shared] = std::ranges::max(listed, {}, [&](const auto& earlier) {
      return std::ranges::includes(own, earlier.second) ? earlier.second.size() : 0;
    });
    if (!shared.empty()) section.rows.push_back({{}, {}, {"--param"}, {"those of " + like}});
    for (const ParamInfo& param : info.params) {
      if (!shared.contains(param_text(param)))
        section.rows.push_back({{}, {}, {"--param"}, {param_text(param)}});
    }
    listed.emplace_back(info.name, own);
    if (!info.aliases.empty()) section.rows.push_back({{}, {}, {"also called"}, {join(info.aliases, ", ")}});
  }
  section.notes = {{"Your own: --op FILE.py, a problem file or a folder. `gpubench new op` prints a start."}};
  return section;
}

Section list_providers(const Options& options) {
  const std::string python = python_program(options);
  const ProgramRun listing =
      run_program({python, "-c",
                   "import sys; sys.path = [*filter(None, sys.path)]; "
                   "import pkgutil; print(*(m.name for m in pkgutil.iter_modules()), '')"});
  const std::vector<std::string> installed = split(listing.output, ' ');
  const Cards cards = find_cards();
  const auto where = [&](bool on_host) -> std::string {
    if (cards.found.empty()) return on_host ? "host" : "no: needs a CUDA device";
    return on_host ? "cuda, host" : "cuda";
  };
  Section section{.columns = {{"provider"}, {"available"}, {"what it is"}}};
  for (const BuiltinProvider& provider : builtin_providers()) {
    const auto missing = std::ranges::find_if(
        provider.packages, [&](const std::string& name) { return std::ranges::count(installed, name) == 0; });
    const std::string state = !listing.succeeded && !provider.packages.empty() ? "no: needs python3"
                              : missing != provider.packages.end() ? "no: Python lacks " + *missing
                                                                   : where(provider.on_host);
    section.rows.push_back({{provider.name}, {state}, {provider.summary}});
  }
  section.notes = {
      {"Your own: FILE.cu[:FUNCTION], FILE.cpp[:FUNCTION], FILE.so, FILE.py:FUNCTION or MODULE:FUNCTION. "
       "`gpubench new OP` prints a start."}};
  return section;
}

Section list_devices() {
  Section section{.columns = {{"device"}, {"name"}, {"memory", true}, {"details"}}};
  const Cards cards = find_cards();
  const auto bytes = [](std::int64_t count) { return bytes_to_text(static_cast<double>(count)); };
  for (const DeviceInfo& card : cards.found) {
    section.rows.push_back({{fmt::format("cuda:{}", card.id.index)},
                            {card.name},
                            {bytes(card.memory_bytes)},
                            {fmt::format("sm_{}, {} SMs, {} L2, {:.0f} GB/s peak", card.compute_capability,
                                         card.sm_count, bytes(card.l2_bytes), card.peak_gbps)}});
  }
  const DeviceInfo host = open_device({DeviceKind::host})->info();
  section.rows.push_back({{"host"}, {host.name}, {bytes(host.memory_bytes)}, {"CPU timings, on one thread"}});
  if (cards.found.empty()) section.notes = {{"cuda is not available: " + cards.why_none}};
  return section;
}

Section list_presets() {
  Section section{.columns = {{"preset"}, {"cases"}}};
  for (const EmbeddedFile& file : presets())
    section.rows.push_back({{file.stem()}, {parse_spec(std::string(file.text), file.stem()).description}});
  return section;
}

Section list_probes() {
  Section section{.columns = {{"probe"}}};
  for (const Probe& probe : all_probes()) section.rows.push_back({{probe.name}});
  return section;
}

}  // namespace

int list_command(const Invocation& invocation) {
  const auto topic = Given{{}, "list"}.named<Topic>("topic", invocation.operands[0]);
  const Section section = topic == Topic::ops         ? list_ops()
                          : topic == Topic::providers ? list_providers(invocation.options)
                          : topic == Topic::devices   ? list_devices()
                          : topic == Topic::presets   ? list_presets()
                                                      : list_probes();
  print(to_terminal({.sections = {section}}, false));
  return kDone;
}

int new_command(const Invocation& invocation) {
  const Given name{invocation.operands, "new"};
  const Given* given = invocation.options.find("device");
  const DeviceKind device =
      given != nullptr ? given->named<DeviceKind>("device", given->single()) : DeviceKind::cuda;
  if (canonical_name(name.single()) == "op") {
    print(user::example_op());
    return kDone;
  }
  const auto catalogue = make_catalogue(describing_loader(python_program(invocation.options), true));
  const std::vector<const Op*> ops = parse_ops(name, *catalogue);
  if (ops.size() != 1 || !ops[0]->info().members.empty()) name.fail("it takes one op");
  if (!invocation.options.is_true("fused")) {
    for (const char* option : {"param", "sizes", "dtype"}) {
      if (const Given* unused = invocation.options.find(option)) unused->fail("it needs --fused");
    }
    print(ops[0]->starter(device));
    return kDone;
  }
  if (device == DeviceKind::host) given->fail("--fused prints only CUDA");
  const std::vector<Case> cases = expand_cases(invocation.options, *ops[0], {}).cases;
  if (std::ranges::any_of(cases, [&](const Case& point) { return point.params != cases[0].params; }))
    invocation.options.find_or_empty("param").fail(
        "--fused prints one kernel, so each parameter takes one value");
  if (ops[0]->info().makes_own_inputs() && cases.size() > 1)
    name.fail("--fused prints its kernel for one case, so give one --sizes ROWSxD and one --dtype");
  print(ops[0]->fused_source(cases.at(0), *catalogue));
  return kDone;
}

}  // namespace gpubench
