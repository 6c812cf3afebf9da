#pragma once

#include <cstdint>
#include <random>

namespace gpubench {

// The same on every machine, which the standard library's distributions are not.
class RandomChoices {
 public:
  explicit RandomChoices(unsigned seed) : random_(seed) {}

  auto pick(const auto& choices) { return choices[random_() % choices.size()]; }

  // From 1 to 2^bits, with small numbers as likely as large ones.
  std::int64_t up_to(int bits) {
    return static_cast<std::int64_t>(1 + random_() % (1U << random_() % (bits + 1)));
  }

 private:
  std::mt19937 random_;
};

}  // namespace gpubench
