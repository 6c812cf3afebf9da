#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/settings.h"
#include "run/activity.h"

namespace gpubench {

// The providers of a sweep. Each is resolved once, as part of its first `preparing` step.
class Contenders {
 public:
  explicit Contenders(std::function<Provider(const ProviderSpec&)> resolve) : resolve_(std::move(resolve)) {}

  std::vector<Contender> of(const Job& job) {
    std::vector<Contender> contenders;
    for (const ProviderSpec& spec : job.providers) {
      Provider& provider = providers_[spec.source + '\n' + join(spec.compiler_flags, "\n")];
      if (!provider) provider = lazy_provider([resolve = resolve_, spec] { return resolve(spec); });
      contenders.push_back({spec.label, provider});
    }
    return contenders;
  }

 private:
  std::function<Provider(const ProviderSpec&)> resolve_;
  std::map<std::string, Provider> providers_;
};

}  // namespace gpubench
