// What the engine asks of the Python interpreter that has loaded it, and the provider that is made of that.
// python/gpubench/_engine/abi.py is the other side. docs/architecture.md says why this is a C interface.

#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/oracle.h"
#include "core/provider.h"
#include "results/json_text.h"

namespace gpubench {

// `interrupted` is what a reply holds until it is answered, so an exception that escapes gives it too.
enum class ReplyStatus : std::int32_t {
  interrupted,
  ok,
  declined,
  failed,
  wrong,
  bad_input,
  out_of_memory,
  lost
};

// The text is JSON if the status is `ok`, and else a message. It stays valid until the next call.
struct Reply {
  ReplyStatus status = ReplyStatus::interrupted;
  const char* text = nullptr;
  const char* failure = nullptr;  // the name of a FailureKind, if the status is `failed` or `wrong`
};

// Where the first slot's inputs and then its outputs are. Python knows the rest from the problem.
struct Addresses {
  void* const* tensors;
  std::int64_t slots;
  std::int64_t input_stride_bytes;
  std::int64_t output_stride_bytes;
};

// Names an oracle or a prepared provider on Python's side.
using Handle = std::int64_t;

// A ctypes callback cannot return a struct, so each fills one.
struct Callbacks {
  void (*describe_op)(const char* source, Reply*);

  void (*open_oracle)(Handle, const char* source, const char* request, Reply*);
  void (*choose_inputs)(Handle, const char* name, Reply*);
  void (*fill)(Handle, const Addresses*, Reply*);
  void (*changed_elements)(Handle, const Addresses*, std::int64_t input, Reply*);
  void (*observe)(Handle, const Addresses*, std::int64_t launch, Reply*);
  void (*grade)(Handle, const Addresses*, Reply*);
  void (*resolution)(Handle, Reply*);
  void (*row_axes)(Handle, Reply*);

  // As in run/workers/ahead.h.
  void (*most_shares)(const char* source, const char* request, Reply*);
  void (*compile_ahead)(const char* source, const char* request, Reply*);

  void (*prepare)(Handle, const char* source, const char* request, Reply*);
  void (*turn)(Handle, std::int64_t begins, Reply*);  // before and after each step of the provider
  void (*poison_free_memory)(Handle, Reply*);
  void (*needs_restoring)(Handle, Reply*);
  void (*restore)(Handle, const Addresses*, Reply*);
  void (*bind)(Handle, const Addresses*, Reply*);
  void (*launch)(Handle, const Addresses*, Reply*);
  void (*collect)(Handle, Reply*);
  void (*details)(Handle, Reply*);
  void (*first_result)(Handle, const Addresses*, Reply*);
  void (*memory_use)(Handle, const Addresses*, Reply*);

  void (*warm_up)(Reply*);
  void (*forget_providers)(Reply*);

  void (*release)(Handle, Reply*);
  void (*poll)(Reply*);  // lets Python raise what a signal has asked for
};

// Returns the text of an `ok` reply, and throws the exception that any other stands for.
std::string require_ok(const Reply& reply);

// It is one more in a forked child than in its parent. Unlike getpid, it adds nothing to a launch's time.
int fork_depth();

template <class Callback, class... Arguments>
std::string ask(Callback* callback, Arguments... arguments) {
  Reply reply;
  const int depth = fork_depth();
  callback(arguments..., &reply);
  if (fork_depth() != depth) std::_Exit(0);  // A provider's child has come to its end, as by sys.exit.
  return require_ok(reply);
}

// Owns a handle, and releases what Python keeps for it.
class PythonObject {
 public:
  explicit PythonObject(const Callbacks& python);
  ~PythonObject();
  PythonObject(const PythonObject&) = delete;
  PythonObject& operator=(const PythonObject&) = delete;

  template <class Callback, class... Arguments>
  std::string ask(Callback* Callbacks::*callback, Arguments... arguments) const {
    return gpubench::ask(python_.*callback, handle_, arguments...);
  }

  // The result is valid until the next call.
  const Addresses* addresses_of(const Tensors& tensors);
  const Addresses* addresses_of(const Slots& slots);

 private:
  const Callbacks& python_;
  Handle handle_;
  std::vector<void*> tensors_;
  Addresses addresses_{};
};

// The members that every request has: the problem, and the device and stream that it runs on.
JsonObject request_for(const Problem& problem, const Device& device);

// `python` must outlive it. With `compiles`, its first launch may take as long as preparing.
Provider python_provider(const Callbacks& python, const std::string& source, const Json& keywords,
                         bool compiles);

}  // namespace gpubench
