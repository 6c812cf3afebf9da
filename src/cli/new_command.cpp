#include "cli/command.h"
#include "providers/starter.h"
#include "sweep/cases.h"

namespace gpubench {
namespace {

int print_starter(const Invocation& invocation) {
  const Given name{invocation.operands, "new"};
  const std::vector<const Op*> ops = parse_ops(name);
  if (ops.size() != 1) name.fail("it takes one op");
  const Given* device = invocation.options.find("device");
  print(starter_source(
      *ops[0], device != nullptr ? device->named<DeviceKind>("device", device->single()) : DeviceKind::cuda));
  return kDone;
}

}  // namespace

Command new_command() {
  return {
      "new",
      "Print a starter kernel file that compiles and passes",
      {{"device", "", Arity::one, Scope::run, "DEVICE", "cuda for a .cu file, host for a .cpp file (cuda)"}},
      print_starter,
      "OP",
      1,
      1};
}

}  // namespace gpubench
