#include "providers/plugin.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/shared_library.h"

namespace gpubench {
namespace {

DLDataType dl_type(DType dtype) {
  const int code = dtype == DType::bf16                             ? int{kDLBfloat}
                   : dtype == DType::fp8_e4m3                       ? int{GPUBENCH_DL_E4M3}
                   : dtype == DType::int32 || dtype == DType::int64 ? int{kDLInt}
                                                                    : int{kDLFloat};
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

struct Plugin {
  decltype(&gpubench_launch) launch;
  decltype(&gpubench_workspace_bytes) workspace_bytes;
  decltype(&gpubench_dependent_launch) dependent_launch;
};

class PluginCase {
 public:
  PluginCase(const Plugin& plugin, const Case& problem, Device& device)
      : plugin_(plugin), device_(device), call_(problem, device.info().id) {}

  void launch(const Tensors& tensors, Stream stream) {
    GpubenchCall& call = call_.with(tensors, stream);
    if (plugin_.workspace_bytes != nullptr && !workspace_) {
      workspace_ = device_.allocate(
          static_cast<std::int64_t>(std::clamp<std::size_t>(plugin_.workspace_bytes(&call), 1, INT64_MAX)));
    }
    call.workspace = workspace_.get();
    require_ok(plugin_.launch(&call));
  }

 private:
  Plugin plugin_;
  Device& device_;
  PluginCall call_;
  Buffer workspace_;
};

}  // namespace

PluginCall::PluginCall(const Case& problem, DeviceId device)
    : problem_(problem), device_(device), mode_(name_of(problem.mode)), layout_(name_of(problem.layout)) {
  for (const auto& [name, value] : problem_.params) {
    const auto* text = std::get_if<std::string>(&value);
    params_.push_back({name.c_str(), text != nullptr ? 0 : std::get<double>(value),
                       text != nullptr ? text->c_str() : nullptr});
  }
}

GpubenchCall& PluginCall::with(const Tensors& tensors, Stream stream) {
  tensors_.clear();
  for (const std::vector<TensorView>* side : {&tensors.inputs, &tensors.outputs}) {
    for (const TensorView& view : *side) {
      // DLPack has no const pointers.
      tensors_.push_back({view.data,
                          {device_.kind == DeviceKind::cuda ? kDLCUDA : kDLCPU, device_.index},
                          view.rank,
                          dl_type(view.dtype),
                          const_cast<std::int64_t*>(view.sizes.data()),
                          const_cast<std::int64_t*>(view.strides.data()),
                          0});
    }
  }
  const auto count = [](const auto& list) { return static_cast<std::int32_t>(list.size()); };
  return call_ = {sizeof(GpubenchCall),
                  problem_.op.c_str(),
                  mode_.c_str(),
                  layout_.c_str(),
                  tensors_.data(),
                  tensors_.data() + tensors.inputs.size(),
                  params_.data(),
                  count(tensors.inputs),
                  count(tensors.outputs),
                  count(params_),
                  stream,
                  nullptr,
                  problem_.shape.data(),
                  count(problem_.shape)};
}

void require_ok(GpubenchResult result) {
  if (result.status == GPUBENCH_OK) return;
  const std::string message = result.message != nullptr ? result.message : "it gave no reason";
  if (result.status == GPUBENCH_DECLINED) throw Declined(message);
  throw ProviderError(message);
}

Provider load_plugin(const std::filesystem::path& library, const Details& details) {
  const SharedLibrary loaded({std::filesystem::absolute(library)});
  if (!loaded.loaded()) throw ProviderError("it does not load: " + loaded.error());
  const Plugin plugin{loaded.find<decltype(gpubench_launch)>("gpubench_launch"),
                      loaded.find<decltype(gpubench_workspace_bytes)>("gpubench_workspace_bytes"),
                      loaded.find<decltype(gpubench_dependent_launch)>("gpubench_dependent_launch")};
  auto* version = loaded.find<decltype(gpubench_abi_version)>("gpubench_abi_version");
  if (version == nullptr || plugin.launch == nullptr) {
    throw ProviderError(
        "it must include <gpubench/plugin.h> and define gpubench_launch; `gpubench new OP` prints an "
        "example");
  }
  if (version() > GPUBENCH_ABI_VERSION) {
    throw ProviderError(fmt::format("it has plug-in ABI {}, and this gpubench only {}; upgrade gpubench",
                                    version(), GPUBENCH_ABI_VERSION));
  }
  return [plugin, details](const Case& problem, Device& device) -> Prepared {
    return Launcher{.launch = [state = std::make_shared<PluginCase>(plugin, problem, device)](
                                  const Tensors& tensors, Stream stream) { state->launch(tensors, stream); },
                    .dependent_launch = plugin.dependent_launch != nullptr && plugin.dependent_launch() != 0,
                    .details = [details] { return details; }};
  };
}

}  // namespace gpubench
