#include <fmt/core.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/setup.h"
#include "core/error.h"
#include "core/program.h"
#include "cuda/cuda_device.h"
#include "host/host_device.h"
#include "ops/catalogue.h"
#include "providers/builtin.h"
#include "providers/source.h"
#include "report/grid.h"
#include "sweep/spec.h"

namespace gpubench {
namespace {

enum class Topic { ops, providers, devices, presets };
constexpr auto names_of(Topic /*topic*/) { return name_list("ops", "providers", "devices", "presets"); }

template <class Enum>
std::string names(const std::vector<Enum>& values) {
  std::vector<std::string> texts(values.size());
  std::ranges::transform(values, texts.begin(), name_of<Enum>);
  return join(texts, " ");
}

Section list_ops() {
  Section section{.columns = {{"op"}, {"dtypes"}, {"modes"}, {"result"}}};
  for (const Op* op : all_ops()) {
    const OpInfo& info = op->info();
    section.rows.push_back({{info.name}, {names(info.dtypes)}, {names(info.modes)}, {info.summary}});
    for (const ParamInfo& param : info.params) {
      const std::string choices = param.choices.empty() ? "" : " (" + join(param.choices, ", ") + ")";
      section.rows.push_back(
          {{}, {}, {"--param"}, {param.name + "=" + to_text(param.default_value) + choices}});
    }
    if (!info.aliases.empty()) section.rows.push_back({{}, {}, {"also called"}, {join(info.aliases, ", ")}});
  }
  return section;
}

struct Cards {
  std::vector<DeviceInfo> found;
  std::string why_none;
};

Cards find_cards() {
  Cards cards;
  try {
    for (int index = 0; index < count_cuda_devices(); ++index)
      cards.found.push_back(describe_cuda_device(index));
  } catch (const MachineError& error) {
    cards.why_none = error.what();
  }
  return cards;
}

Section list_providers(const Options& options) {
  const std::string python = python_program(options);
  const ProgramRun probe =
      run_program({python, "-c", "import pkgutil; print(*(m.name for m in pkgutil.iter_modules()), '')"});
  const std::vector<std::string> installed = split(probe.output, ' ');
  const Cards cards = find_cards();
  const auto where = [&](bool on_host) -> std::string {
    if (cards.found.empty()) return on_host ? "host" : "no: needs a CUDA device";
    return on_host ? "cuda, host" : "cuda";
  };
  Section section{.columns = {{"provider"}, {"available"}, {"what it is"}}};
  for (const BuiltinProvider& provider : builtin_providers())
    section.rows.push_back({{provider.name}, {where(provider.on_host)}, {provider.summary}});
  for (const PythonBuiltin& provider : python_builtins()) {
    const auto missing = std::ranges::find_if(
        provider.packages, [&](const std::string& name) { return std::ranges::count(installed, name) == 0; });
    const std::string state = !probe.succeeded                     ? "no: needs python3"
                              : missing != provider.packages.end() ? "no: Python lacks " + *missing
                                                                   : where(provider.on_host);
    section.rows.push_back({{provider.name}, {state}, {provider.summary}});
  }
  section.notes = {
      {"Your own: FILE.cu, FILE.cpp, FILE.so, FILE.py:FUNCTION or MODULE:FUNCTION. `gpubench new OP` prints "
       "a start."}};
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
  const DeviceInfo host = open_host_device()->info();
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

int list(const Invocation& invocation) {
  const auto topic = Given{{}, "list"}.named<Topic>("topic", invocation.operands[0]);
  const Section section = topic == Topic::ops         ? list_ops()
                          : topic == Topic::providers ? list_providers(invocation.options)
                          : topic == Topic::devices   ? list_devices()
                                                      : list_presets();
  print(to_terminal({.sections = {section}}, false));
  return kDone;
}

}  // namespace

Command list_command() {
  return {"list",
          "Show what is available, and why something is not",
          run_options({"python"}),
          list,
          "ops|providers|devices|presets",
          1,
          1};
}

}  // namespace gpubench
