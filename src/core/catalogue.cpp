#include "core/catalogue.h"

#include <algorithm>

#include "base/error.h"

namespace gpubench {

const Op* Catalogue::find(std::string_view name) const {
  const std::string wanted = canonical_name(name);
  for (const auto& op : named_) {
    if (op->info().name == wanted || std::ranges::count(op->info().aliases, wanted) > 0) return op.get();
  }
  return nullptr;
}

const Op& Catalogue::load(const std::string& source) {
  for (const auto& op : loaded_) {
    if (op->info().source == source) return *op;
  }
  if (!loader_) throw UsageError(source + ": a user's op cannot be loaded here");
  return *loaded_.emplace_back(loader_(source));
}

void Catalogue::add(const std::string& source) { named_.insert(named_.begin(), loader_(source)); }

}  // namespace gpubench
