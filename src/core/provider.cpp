#include "core/provider.h"

#include "base/error.h"

namespace gpubench {

Provider lazy_provider(std::function<Provider()> resolve) {
  return [resolve = std::move(resolve), resolved = std::make_shared<Provider>()](const Problem& problem,
                                                                                 Device& device) {
    if (!*resolved) {
      try {
        *resolved = resolve();
      } catch (const ProviderError& error) {
        *resolved = [error](const Problem&, Device&) -> Prepared { throw error; };
      }
    }
    return (*resolved)(problem, device);
  };
}

}  // namespace gpubench
