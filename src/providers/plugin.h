#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/provider.h"
#include "gpubench/plugin.h"

namespace gpubench {

// A case as the plug-in ABI presents it.
class PluginCall {
 public:
  PluginCall(const Case& problem, DeviceId device);
  PluginCall(const PluginCall&) = delete;
  PluginCall& operator=(const PluginCall&) = delete;

  // Valid until the next use, and while `tensors` lives.
  GpubenchCall& with(const Tensors& tensors, Stream stream);

 private:
  Case problem_;
  DeviceId device_;
  std::string mode_;
  std::string layout_;
  std::vector<GpubenchParam> params_;
  std::vector<DLTensor> tensors_;
  GpubenchCall call_{};
};

// Throws Declined or ProviderError unless the status is GPUBENCH_OK.
void require_ok(GpubenchResult result);

// Throws ProviderError if the library does not load or is no plug-in of a known version.
Provider load_plugin(const std::filesystem::path& library, const Details& details);

}  // namespace gpubench
