#include "providers/python/callbacks.h"

#include <pthread.h>

#include <bit>

#include "base/error.h"
#include "results/json.h"

namespace gpubench {

std::string require_ok(const Reply& reply) {
  std::string text = reply.text != nullptr ? reply.text : "";
  const FailureKind failure =
      from_name<FailureKind>(reply.failure != nullptr ? reply.failure : "").value_or(FailureKind::crash);
  switch (reply.status) {
    case ReplyStatus::ok:
      return text;
    case ReplyStatus::declined:
      throw Declined(text);
    case ReplyStatus::failed:
      throw ProviderError(text, failure);
    case ReplyStatus::wrong:
      throw WrongResult(text, failure);
    case ReplyStatus::bad_input:
      throw BrokenOp(text);
    case ReplyStatus::out_of_memory:
      throw OutOfMemory(text);
    case ReplyStatus::lost:
      throw JudgeLost(text);
    case ReplyStatus::interrupted:
      break;
  }
  throw Interrupted{};
}

int fork_depth() {
  static int depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

PythonObject::PythonObject(const Callbacks& python) : python_(python) {
  static Handle last = 0;
  handle_ = ++last;
}

PythonObject::~PythonObject() {
  Reply ignored;
  python_.release(handle_, &ignored);
}

const Addresses* PythonObject::addresses_of(const Tensors& tensors) {
  tensors_.clear();
  for (const std::vector<TensorView>* side : {&tensors.inputs, &tensors.outputs}) {
    for (const TensorView& tensor : *side) tensors_.push_back(tensor.data);
  }
  return &(addresses_ = {tensors_.data(), 1, 0, 0});
}

const Addresses* PythonObject::addresses_of(const Slots& slots) {
  return &(addresses_ = {addresses_of(slots.first)->tensors, slots.count, slots.input_stride_bytes,
                         slots.output_stride_bytes});
}

JsonObject request_for(const Problem& problem, const Device& device) {
  return {{"problem", Json::verbatim(to_json_line(problem))},
          {"device", Json::verbatim(to_json_line(device.info()))},
          {"stream", reinterpret_cast<std::uintptr_t>(device.stream())}};
}

Provider python_provider(const Callbacks& python, const std::string& source, const Json& keywords,
                         bool compiles) {
  return [&python, source, keywords, compiles](const Problem& problem, Device& device) -> Prepared {
    const auto prepared = std::make_shared<PythonObject>(python);
    JsonObject members = request_for(problem, device);
    members.set("keywords", keywords);
    const std::string request = members.line();
    const JsonDocument reply(prepared->ask(&Callbacks::prepare, source.c_str(), request.c_str()), source);
    const auto with_tensors = [&](auto callback) {
      return [prepared, callback](const Tensors& tensors, Stream) {
        prepared->ask(callback, prepared->addresses_of(tensors));
      };
    };
    const auto details = [prepared] {
      Details read;
      const JsonDocument document(prepared->ask(&Callbacks::details), "details");
      for (const auto& [name, value] : document.root().members()) read[name] = value.text();
      return read;
    };
    const auto first_result = [prepared](const Tensors& tensors) {
      const JsonDocument place(prepared->ask(&Callbacks::first_result, prepared->addresses_of(tensors)),
                               "result");
      const TensorView& output = tensors.outputs.at(0);
      return TensorView{{output.dtype,
                         {output.elements() / output.columns(), output.columns()},
                         {place.root()["row_stride"].integer(), 1}},
                        std::bit_cast<void*>(place.root()["address"].integer())};
    };
    const auto memory_use = [prepared](const Tensors& tensors) -> std::optional<MemoryUse> {
      const JsonDocument use(prepared->ask(&Callbacks::memory_use, prepared->addresses_of(tensors)),
                             "memory");
      if (!use.root().find("peak")) return std::nullopt;
      return MemoryUse{use.root()["peak"].integer(), use.root()["scratch"].integer()};
    };
    return Launcher{
        .launch = with_tensors(&Callbacks::launch),
        .dependent_launch = reply.root()["dependent_launch"].boolean(),
        .compiles_at_first_launch = compiles,
        .in_place = reply.root()["in_place"].boolean(),
        .defines_kernels = reply.root()["defines_kernels"].boolean(),
        .assumption = reply.root()["assumption"].text(),
        .details = details,
        .around_step = [prepared](bool begins) { prepared->ask(&Callbacks::turn, std::int64_t{begins}); },
        .poison_free_memory = [prepared] { prepared->ask(&Callbacks::poison_free_memory); },
        .needs_restoring = [prepared] { return prepared->ask(&Callbacks::needs_restoring) == "true"; },
        .restore = with_tensors(&Callbacks::restore),
        .bind = with_tensors(&Callbacks::bind),
        .collect = [prepared](Stream) { prepared->ask(&Callbacks::collect); },
        .first_result = first_result,
        .memory_use = memory_use};
  };
}

}  // namespace gpubench
