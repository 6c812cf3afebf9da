// Loads a shared library that has the ABI of gpubench/plugin.h, and calls it.

#include "providers/compiled.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/shared_library.h"
#include "gpubench/plugin.h"
#include "providers/kinds.h"

namespace gpubench {
namespace {

// DLPack counts both parts of a complex number as one lane.
DLDataType dl_type(DType dtype) {
  constexpr int kComplex = 5;
  const DTypeInfo& type = info_of(dtype);
  const int lanes = type.dlpack_code == kComplex ? 1 : type.lanes;
  return {static_cast<std::uint8_t>(type.dlpack_code),
          static_cast<std::uint8_t>(type.bits * type.lanes / lanes), static_cast<std::uint16_t>(lanes)};
}

GpubenchParam plugin_param(const std::string& name, const ParamValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return {name.c_str(), 0, text->c_str()};
  if (const auto* whole = std::get_if<std::int64_t>(&value))
    return {name.c_str(), static_cast<double>(*whole)};
  if (const auto* flag = std::get_if<bool>(&value)) return {name.c_str(), *flag ? 1.0 : 0.0};
  return {name.c_str(), std::get<double>(value)};
}

struct Plugin {
  decltype(&gpubench_launch) launch;
  decltype(&gpubench_workspace_bytes) workspace_bytes;
  decltype(&gpubench_dependent_launch) dependent_launch;
  decltype(&gpubench_in_place) in_place;
};

// A plug-in on one case, which it presents as the ABI says.
class PluginCase {
 public:
  PluginCase(const Plugin& plugin, const Case& point, Device& device)
      : plugin_(plugin),
        device_(device),
        point_(point),
        mode_(name_of(point.mode)),
        layout_(name_of(point.layout)) {
    for (const auto& [name, value] : point_.params) params_.push_back(plugin_param(name, value));
  }
  PluginCase(const PluginCase&) = delete;
  PluginCase& operator=(const PluginCase&) = delete;

  void launch(const Tensors& tensors, Stream stream) {
    GpubenchCall call = call_with(tensors, stream);
    if (plugin_.workspace_bytes != nullptr && !workspace_) {
      workspace_ = device_.allocate(
          static_cast<std::int64_t>(std::min<std::size_t>(plugin_.workspace_bytes(&call), INT64_MAX)));
    }
    call.workspace = workspace_.get();
    const GpubenchResult result = plugin_.launch(&call);
    if (result.status == GPUBENCH_OK) return;
    const std::string message = result.message != nullptr ? result.message : "it gave no reason";
    if (result.status == GPUBENCH_DECLINED) throw Declined(message);
    throw ProviderError(message);
  }

 private:
  GpubenchCall call_with(const Tensors& tensors, Stream stream) {
    const DeviceId device = device_.info().id;
    tensors_.clear();
    for (const std::vector<TensorView>* side : {&tensors.inputs, &tensors.outputs}) {
      for (const TensorView& view : *side) {
        // DLPack has no const pointers.
        tensors_.push_back({view.data,
                            {device.kind == DeviceKind::cuda ? kDLCUDA : kDLCPU, device.index},
                            static_cast<std::int32_t>(view.shape.size()),
                            dl_type(view.dtype),
                            const_cast<std::int64_t*>(view.shape.data()),
                            const_cast<std::int64_t*>(view.strides.data()),
                            0});
      }
    }
    const auto count = [](const auto& list) { return static_cast<std::int32_t>(list.size()); };
    return {sizeof(GpubenchCall),
            point_.op.c_str(),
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
            point_.shape.data(),
            count(point_.shape)};
  }

  Plugin plugin_;
  Device& device_;
  Case point_;
  std::string mode_;
  std::string layout_;
  std::vector<GpubenchParam> params_;
  std::vector<DLTensor> tensors_;
  Buffer workspace_;
};

// The loader would map the missing part, and crash on it. A linker writes the table of sections last.
bool is_cut_short(const std::filesystem::path& library) {
  Elf64_Ehdr header{};
  std::ifstream(library, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof(header));
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64 &&
         header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize >
             std::filesystem::file_size(library);
}

Provider open_plugin(const std::filesystem::path& library, const Details& details) {
  if (is_cut_short(library))
    throw ProviderError("it does not load: the file is cut short; build or copy it again", FailureKind::load);
  const SharedLibrary loaded({library});
  if (!loaded.loaded()) {
    const bool incomplete = loaded.error().find("undefined symbol") != std::string::npos;
    throw ProviderError(
        "it does not load: " + loaded.error() + (incomplete ? "; name every source, as in a.cpp+b.cu" : ""),
        FailureKind::load);
  }
  const Plugin plugin{loaded.find<decltype(gpubench_launch)>("gpubench_launch"),
                      loaded.find<decltype(gpubench_workspace_bytes)>("gpubench_workspace_bytes"),
                      loaded.find<decltype(gpubench_dependent_launch)>("gpubench_dependent_launch"),
                      loaded.find<decltype(gpubench_in_place)>("gpubench_in_place")};
  auto* version = loaded.find<decltype(gpubench_abi_version)>("gpubench_abi_version");
  if (version == nullptr || plugin.launch == nullptr) {
    throw ProviderError(
        "it must include <gpubench/plugin.h> and define gpubench_launch, or be a source with a function that "
        "takes pointers or tensors; `gpubench new OP` prints an example",
        FailureKind::load);
  }
  if (version() > GPUBENCH_ABI_VERSION) {
    throw ProviderError(fmt::format("it has plug-in ABI {}, and this gpubench only {}; upgrade gpubench",
                                    version(), GPUBENCH_ABI_VERSION),
                        FailureKind::load);
  }
  return [plugin, details](const Problem& problem, Device& device) -> Prepared {
    return Launcher{.launch = [state = std::make_shared<PluginCase>(plugin, problem, device)](
                                  const Tensors& tensors, Stream stream) { state->launch(tensors, stream); },
                    .dependent_launch = plugin.dependent_launch != nullptr && plugin.dependent_launch() != 0,
                    .in_place = plugin.in_place != nullptr && plugin.in_place() != 0,
                    .needs_unit_stride = true,
                    .details = [details] { return details; }};
  };
}

}  // namespace

Provider load_plugin(const std::filesystem::path& library, const Details& details) {
  const std::filesystem::path path = std::filesystem::absolute(library);
  return kept_apart(path, true, [&] { return open_plugin(path, details); });
}

}  // namespace gpubench
