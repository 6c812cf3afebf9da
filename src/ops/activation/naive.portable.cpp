#include "ops/activation/naive.h"
#include "kernels/op_list.h"
#include "ops/activation/family.h"

namespace gpubench::activation {
namespace {

template <class Math, class Multiplier, class Number>
void run_naive(Stream stream, const Operands& o, const Matrix& temporary, Parameters p) {
  const auto map = [&](const Matrix& out, const auto& step) {
    naive::map<Number>(stream, out, o.rows, o.columns, step);
  };
  if (o.up.data == nullptr) {
    if (o.out.data != nullptr) map(o.out, Activate<Math, Number, false>{o.gate, {}, p});
    if (o.dy.data != nullptr) map(o.dgate, Activate<Math, Number, true>{o.gate, o.dy, p});
    return;
  }
  map(temporary, Activate<Math, Number, false>{o.gate, {}, p});
  if (o.out.data != nullptr)
    map(o.out, Multiply<Multiplier, Number, Number, Part::out>{temporary, o.up, {}, p});
  if (o.dy.data == nullptr) return;
  map(o.dup, Multiply<Multiplier, Number, Number, Part::dup>{temporary, o.up, o.dy, p});
  map(temporary, Activate<Math, Number, true>{o.gate, {}, p});
  map(o.dgate, Multiply<Multiplier, Number, Number, Part::dgate>{temporary, o.up, o.dy, p});
}

}  // namespace

Prepared prepare_naive(const Problem& problem, Device& device) {
  void (*run)(Stream, const Operands&, const Matrix&, Parameters) = nullptr;
  kernels::visit_op(activation_of(problem), [&]<class Op>(Op) {
    kernels::visit_float(problem.dtype, [&]<class Number>(Number) {
      run = run_naive<typename Op::Math, typename Op::Multiplier, Number>;
    });
  });
  const kernels::Form form = form_of(problem);
  const naive::Scratch scratch(device, form == kernels::Form::unary ? Shape{1} : problem.shape,
                               problem.dtype);
  return Launcher{[run, scratch, point = Case(problem), form, p = parameters_of(problem)](
                      const Tensors& tensors, Stream stream) {
    run(stream, operands_of(point, form, tensors), scratch.matrix, p);
  }};
}

}  // namespace gpubench::activation
