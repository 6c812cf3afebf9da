"""The binding block that a file lacks. It is an operator, which compiles far sooner than pybind11."""

from __future__ import annotations

from gpubench._errors import ProviderError
from gpubench._extension_provider.parameters import Declaration

OPERATOR = "gpubench_call"

# Each kind's C++ type, and its type in a schema.
_SCALARS = {"int": ("int64_t", "int"), "float": ("double", "float"), "bool": ("bool", "bool")}
_BLOCK = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
{function}
TORCH_LIBRARY(gpubench_glue, m) {{ m.def("{operator}", &{operator}); }}
"""
_STABLE_BLOCK = """
#include <torch/csrc/stable/library.h>
{function}
template <class Result, class... Arguments>
constexpr bool gpubench_returns(Result (*)(Arguments...)) {{ return !std::is_void_v<Result>; }}
STABLE_TORCH_LIBRARY(gpubench_glue, m) {{
  m.def(gpubench_returns(&{operator}) ? "{operator}({schema}) -> Tensor" : "{operator}({schema}) -> ()");
}}
STABLE_TORCH_LIBRARY_IMPL(gpubench_glue, CompositeExplicitAutograd, m) {{
  m.impl("{operator}", TORCH_BOX(&{operator}));
}}
"""


def is_stable(function: Declaration) -> bool:
    """Whether it is written for PyTorch's stable ABI."""
    return any("stable::" in parameter["type"] for parameter in function["parameters"])


def passed_parameters(function: Declaration) -> list[Declaration]:
    """The others keep their default values."""
    return [
        p
        for p in function["parameters"]
        if p["kind"] in _SCALARS or p["type"].endswith(("Tensor", "Tensor>"))
        if p["kind"] != "other"
    ]


def glue_for(function: Declaration) -> str:
    tensor = "torch::stable::Tensor" if is_stable(function) else "at::Tensor"
    passed = passed_parameters(function)
    declared: list[str] = []
    schema, arguments = [], []
    for parameter in function["parameters"]:
        default = parameter["default"]
        if not any(parameter is one for one in passed):
            if not default and parameter["kind"] != "optional":
                raise ProviderError(
                    f"gpubench has no {parameter['type']} to give as `{parameter['name']}`; give it a "
                    f"default value, or add a function of tensors and numbers that calls `{function['name']}`"
                )
            arguments.append(default or "{}")
            continue
        name = f"_{len(declared)}"
        native, in_schema = _SCALARS.get(parameter["kind"], (tensor, "Tensor"))
        optional = bool(default) or parameter["kind"] == "optional"
        declared.append(f"std::optional<{native}> {name}" if optional else f"{native} {name}")
        schema.append(f"{in_schema}{'?' * optional} {name}")
        arguments.append(
            f"{name}.value_or({native}({default}))" if default and parameter["kind"] != "optional" else name
        )
    call = f"{function['scope']}{function['name']}({', '.join(arguments)})"
    using = f"using namespace {function['space'][:-2]}; " if function["space"] else ""
    definition = f"static auto {OPERATOR}({', '.join(declared)}) {{ {using}return {call}; }}"
    block = _STABLE_BLOCK if is_stable(function) else _BLOCK
    return f'#include "{function["source"]}"' + block.format(
        function=definition, operator=OPERATOR, schema=", ".join(schema)
    )
