#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/op.h"

namespace gpubench {

// The ops that one run knows: the built-in ones, and the users' that it has loaded.
class Catalogue {
 public:
  // Reads a user's op, or throws UsageError.
  using Loader = std::function<std::shared_ptr<const Op>(const std::string& source)>;

  explicit Catalogue(Ops built_in, Loader loader = {})
      : named_(std::move(built_in)), loader_(std::move(loader)) {}

  // The ops that find() knows.
  const Ops& named() const { return named_; }

  // Finds an op by any of its names, in any spelling. Returns null if there is none.
  const Op* find(std::string_view name) const;

  // Each source is read once. Throws UsageError.
  const Op& load(const std::string& source);

  // Loads an op that find() then gives in place of any other of its name.
  void add(const std::string& source);

 private:
  Ops named_;
  Ops loaded_;
  Loader loader_;
};

}  // namespace gpubench
