#include "core/provider.h"

#include "core/error.h"

namespace gpubench {

Provider lazy_provider(std::function<Provider()> resolve) {
  return [resolve = std::move(resolve), resolved = std::make_shared<Provider>()](const Case& problem,
                                                                                 Device& device) {
    if (!*resolved) {
      try {
        *resolved = resolve();
      } catch (const ProviderError& error) {
        *resolved = [error](const Case&, Device&) -> Prepared { throw error; };
      }
    }
    return (*resolved)(problem, device);
  };
}

}  // namespace gpubench
