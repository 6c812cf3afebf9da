// Makes a provider of sources, through a generated adapter if they have only a launcher or a kernel.

#include "providers/compiled.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "providers/kinds.h"
#include "providers/signatures/binding.h"

namespace gpubench {
namespace {

using Functions = std::vector<const Function*>;
using Load = decltype(&load_plugin);

std::string names_of(const Functions& functions) {
  Tokens names;
  for (const Function* function : functions) {
    if (std::ranges::count(names, function->name) == 0) names.push_back(function->name);
  }
  return join(names, ", ");
}

Functions functions_named(const Code& code, const std::string& name) {
  Functions found;
  for (const Function& function : code.functions) {
    if (function.kind != Function::Kind::other && function.is_named(name)) found.push_back(&function);
  }
  if (!found.empty()) return found;
  const std::string others = names_of(code.entry_points());
  throw ProviderError(fmt::format("it defines no host function or kernel `{}`{}", shortened(name),
                                  others.empty() ? "" : "; it has " + others),
                      FailureKind::load);
}

bool is_adapted(const Code& code, const std::string& name) {
  return std::ranges::any_of(code.functions, [&](const Function& function) {
    return function.name == "gpubench_adapter" && has_phrase(function.body, name);
  });
}

// A launcher or a kernel, or several of which a problem's tensors may leave one.
class BareFunctions {
 public:
  BareFunctions(Sources sources, Code code, DeviceInfo device, Load load)
      : sources_(std::move(sources)), code_(std::move(code)), device_(std::move(device)), load_(load) {
    candidates_ =
        sources_.function.empty() ? code_.entry_points() : functions_named(code_, sources_.function);
  }

  Prepared prepare(const Problem& problem, Device& device) {
    Functions fitting;
    std::vector<Binding> bindings;
    std::string reason;
    for (const Function* function : candidates_) {
      try {
        bindings.push_back(bind_function(code_, *function, problem));
        fitting.push_back(function);
      } catch (const Declined& declined) {
        reason = (candidates_.size() > 1 ? function->name + ": " : "") + declined.what();
      }
    }
    if (fitting.empty()) return Unsupported{reason};
    if (names_of(fitting) != fitting[0]->name) {
      throw ProviderError(
          fmt::format("it has several functions that could be meant: {}; name one, as in {}:{}",
                      names_of(fitting), fitting[0]->source.filename().string(), fitting[0]->name),
          FailureKind::load);
    }
    // Of overloads, the one with the fewest doubts.
    const auto best =
        std::ranges::min_element(bindings, {}, [](const Binding& one) { return one.doubts.size(); });
    return prepare_bound(*fitting[best - bindings.begin()], *best, problem, device);
  }

 private:
  Prepared prepare_bound(const Function& function, const Binding& binding, const Problem& problem,
                         Device& device) {
    const std::string to_paste =
        fmt::format("at the end of {}:\n{}", function.source.filename().string(), binding.adapter);
    if (!binding.doubts.empty()) {
      throw ProviderError(
          fmt::format("gpubench cannot tell from `{}` {}. Check these lines, and paste them {}",
                      function.name, join(binding.doubts, ", or "), to_paste),
          FailureKind::load);
    }
    Provider& adapted = adapted_[binding.adapter];
    if (!adapted) adapted = lazy_provider([this, &function, binding] { return compile(function, binding); });
    Launcher launcher = std::get<Launcher>(adapted(problem, device));
    launcher.assumption = "gpubench called it as " + binding.call;
    if (function.kind == Function::Kind::kernel) {
      launcher.warning = "it has no launcher, so gpubench chose the launch: " + binding.call;
      launcher.assumption = fmt::format(
          "gpubench guessed the launch {}. If that is the fault, correct these lines and paste them {}",
          binding.call, to_paste);
    }
    return launcher;
  }

  Provider compile(const Function& function, const Binding& binding) const {
    // The sources' digest is in the adapter, so a library built before an edit is not reused after it.
    const std::filesystem::path adapter = cached_file(
        fmt::format("// {}\n#include \"{}\"\n{}", code_.digest, function.source.string(), binding.adapter),
        sources_.runs_on == DeviceKind::cuda ? ".cu" : ".cpp");
    try {
      Compiled compiled = compile_cached(adapter, sources_.flags_beside(function.source, true), device_);
      compiled.details["call"] = binding.call;
      return load_(compiled.library, compiled.details);
    } catch (const ProviderError& error) {
      throw ProviderError(fmt::format("called as {}, {}", binding.call, error.what()), error.failure);
    }
  }

  Sources sources_;
  Code code_;
  DeviceInfo device_;
  Load load_;
  Functions candidates_;
  std::map<std::string, Provider> adapted_;  // by the adapter's text
};

Provider load_sources(const Sources& sources, const DeviceInfo& device, Load load) {
  if (device.id.kind != sources.runs_on) {
    require_that_it_compiles(sources.files[0], sources.flags_beside(sources.files[0], false),
                             sources.runs_on);
    return unsupported_provider(sources.runs_on == DeviceKind::cuda ? "a .cu file needs a CUDA device"
                                                                    : "a .cpp file needs --device host");
  }
  Code code = read_code(sources.files, sources.flags);
  const Compiled compiled =
      compile_cached(sources.files[0], sources.flags_beside(sources.files[0], code.includes_adapter), device);
  const bool is_plugin =
      code.is_plugin || contents_of(compiled.library).find("gpubench_launch") != std::string::npos;
  if (is_plugin && !sources.function.empty() && !is_adapted(code, sources.function)) {
    throw ProviderError(
        fmt::format("it has a gpubench_launch or an adapter, which is what would run; leave out `:{}`",
                    shortened(sources.function)),
        FailureKind::load);
  }
  if (is_plugin || (sources.function.empty() && code.entry_points().empty()))
    return load(compiled.library, compiled.details);
  return [functions = std::make_shared<BareFunctions>(sources, std::move(code), device, load)](
             const Problem& problem, Device& on) { return functions->prepare(problem, on); };
}

}  // namespace

void compile_only(const Sources& sources, const Problem* problem, Device& device) {
  const Provider provider =
      load_sources(sources, device.info(), [](const std::filesystem::path&, const Details&) {
        return Provider([](const Problem&, Device&) { return Launcher{}; });
      });
  if (problem != nullptr) provider(*problem, device);
}

Provider compiled_provider(const Sources& sources) {
  return [sources, loaded = Provider()](const Problem& problem, Device& device) mutable {
    if (!loaded)
      loaded =
          lazy_provider([sources, info = device.info()] { return load_sources(sources, info, load_plugin); });
    return loaded(problem, device);
  };
}

}  // namespace gpubench
