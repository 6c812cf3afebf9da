#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/provider.h"

namespace gpubench {

struct Contender {
  std::string label;
  Provider provider;
};

enum class Step { preparing, checking, timing };
constexpr auto names_of(Step) { return name_list("preparing", "checking", "timing"); }

// Called before every step, so that a crash or a hang can be laid at the right door. `contender` is an index
// into the case's contenders, or empty for the harness's own work. `hard_case` is the id of the one that the
// step is on, if any. It runs between samples: keep it cheap.
using Activity = std::function<void(std::optional<int> contender, Step step, std::string_view hard_case)>;

}  // namespace gpubench
