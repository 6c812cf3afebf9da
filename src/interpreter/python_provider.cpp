#include "interpreter/python_provider.h"

#include <fmt/core.h>

#include "results/json.h"

namespace gpubench {

std::string request_members(const Problem& problem, const Device& device) {
  return fmt::format(R"("problem": {}, "device": {}, "stream": {})", to_json_line(problem),
                     to_json_line(device.info()), reinterpret_cast<std::uintptr_t>(device.stream()));
}

Provider python_provider(const Callbacks& python, const std::string& source, bool compiles) {
  return [&python, source, compiles](const Problem& problem, Device& device) -> Prepared {
    const auto prepared = std::make_shared<PythonObject>(python);
    const std::string request = "{" + request_members(problem, device) + "}";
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
    return Launcher{.launch = with_tensors(&Callbacks::launch),
                    .dependent_launch = reply.root()["dependent_launch"].boolean(),
                    .compiles_at_first_launch = compiles,
                    .in_place = reply.root()["in_place"].boolean(),
                    .assumption = reply.root()["assumption"].text(),
                    .details = details,
                    .bind = with_tensors(&Callbacks::bind),
                    .collect = [prepared](Stream) { prepared->ask(&Callbacks::collect); }};
  };
}

}  // namespace gpubench
