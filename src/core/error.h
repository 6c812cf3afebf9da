#pragma once

#include <stdexcept>

namespace gpubench {

// Bad flags or a bad input file. The message is one line: the place, the value and what is valid.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The machine cannot do what was asked: no such device, or an output that cannot be written.
struct MachineError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The device has too little memory. It costs the rows that needed it.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A provider failed and left the device usable. It costs that provider's row.
struct ProviderError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A provider's work is not ordered on the stream it was given, so no timer can see it. The row is wrong.
struct StrayWork : ProviderError {
  using ProviderError::ProviderError;
};

// A fault ruined the device's context. Only a new process can go on.
struct DeviceLost : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace gpubench
