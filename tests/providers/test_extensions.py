"""PyTorch extensions as providers. A build takes many seconds, so the host's tests share few of them."""

import sys

import pytest

SMALL = ("--sizes", "3x64", "--dtype", "fp32", "--budget", "2")
OPERATORS = """
#include "slope.h"
#include <torch/extension.h>

at::Tensor returned(const at::Tensor& x) { return x * torch::sigmoid(x); }
at::Tensor apart(at::Tensor up, at::Tensor gate) { return returned(gate).mul(up); }
at::Tensor x_and_y(at::Tensor x, at::Tensor y) { return apart(y, x); }
void output_last(at::Tensor a, at::Tensor b) { b.copy_(returned(a)); }
void overwrites(at::Tensor x) { x.mul_(x.sigmoid()); }
void packed(at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(b.size(0) > 1, "too few rows");
  const float* x = b.data_ptr<float>();
  float* y = a.data_ptr<float>();
  for (int64_t i = 0, d = a.size(1); i < a.numel(); ++i)
    y[i] = x[i + i / d * d] / (1 + std::exp(-SLOPE * x[i + i / d * d])) * x[i + i / d * d + d];
}
void norm(at::Tensor out, at::Tensor input, at::Tensor residual, at::Tensor w, double epsilon,
          std::optional<at::Tensor> bias) {
  out.copy_(residual.add_(input).mul(residual.square().mean(-1, true).add(epsilon).rsqrt()).mul(w));
}
at::Tensor unknown(at::Tensor x, int64_t mode) { return x; }

TORCH_LIBRARY(mine, m) {
  m.def("forward", &returned);
  m.def("apart", &apart);
  m.def("x_and_y", &x_and_y);
  m.def("output_last", &output_last);
  m.def("overwrites", &overwrites);
  m.def("mine::packed(Tensor! a, Tensor b) -> ()");
  m.def("norm", &norm);
  m.def("unknown", &unknown);
}
TORCH_LIBRARY_IMPL(mine, CPU, m) { m.impl("packed", &packed); }
"""
MANY_RUNS = """
from pathlib import Path
import gpubench
import torch

# Its namespace is taken, as by another version of the file.
taken = torch.library.Library("mine", "DEF")

def outcomes(functions, op, **options):
    providers = {name: f"ops.cpp:{name}".removesuffix(":none") for name in functions.split()}
    options = {"sizes": "3x64", "dtype": "fp32", "budget": 2, "device": "host"} | options
    return [row["message"] or row["status"] for row in gpubench.run(providers, op=op, **options)]

assert outcomes("forward output_last overwrites", "silu") == ["ok"] * 3
assert outcomes("forward", "silu", mode="bwd") == ["ok"]
assert outcomes("packed apart x_and_y", "silu_and_mul") == ["ok"] * 3
assert outcomes("packed apart", "silu_and_mul", layout="split") == [
    "it takes 2 tensors, and this op and layout have 3", "ok"]
assert "see --dtype" in outcomes("packed", "silu_and_mul", dtype="bf16")[0]
assert "gaps" in outcomes("packed", "silu_and_mul", row_pad=3)[0]
assert "autograd" in outcomes("packed", "silu_and_mul", mode="bwd")[0]
assert outcomes("packed", "silu_and_mul", sizes="1x64") == [
    "too few rows\\ngpubench called it as packed(a = out, b = x)"]
several, missing, unknown = outcomes("none missing unknown", "silu")
assert "apart, forward, norm" in several and "apart, forward, norm" in missing
assert "cannot tell what `mode` is" in unknown

def inputs(rows, d, dtype):
    return [torch.randn(shape, dtype=dtype) for shape in ((rows, d), (rows, d), d)]

def reference(x, residual, weight, eps=0.25):
    residual += x
    return residual * torch.rsqrt(residual.square().mean(-1, keepdim=True) + eps) * weight

assert outcomes("norm", (inputs, reference)) == ["ok"]

assert [way.read_text() for way in Path("cache").glob("*/way")] == ["0"]  # The lean headers served.

# A changed header makes a new build.
open("slope.h", "w").write("\\n#include <absent.h>")
(message,) = outcomes("packed", "silu_and_mul")
assert "slope.h:2:" in message and "ninja" not in message, message
"""
PYBIND = """
#include <torch/extension.h>
torch::Tensor silu_cuda(torch::Tensor x);
void silu_into(torch::Tensor y, torch::Tensor x, float unused) { y.copy_(silu_cuda(x)); }
PYBIND11_MODULE(my_extension, m) {
  m.def("forward", &silu_cuda, "SiLU");
  m.def("into", &silu_into, py::arg("y"), py::arg("x"), py::arg("unused") = 1.0f);
}
"""
# It launches on the default stream, after work of PyTorch's on the current one, and then waits.
KERNEL = """
#include <ATen/core/Tensor.h>
__global__ void kernel(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += x[i] / (1 + expf(-x[i]));
}
at::Tensor silu_cuda(at::Tensor x) {
  at::Tensor y = x.new_zeros(x.sizes());
  kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  cudaDeviceSynchronize();
  return y;
}
"""
STABLE = """
#include <torch/csrc/stable/tensor.h>
namespace engine {
constexpr double kOne = 1;
void square(torch::stable::Tensor& out, torch::stable::Tensor& input, float factor = kOne) {
  const float* x = input.const_data_ptr<float>();
  for (int i = 0; i < out.numel(); ++i)
    out.mutable_data_ptr<float>()[i] = x[i] > 0 ? x[i] * x[i] * factor : 0;
}
}
"""


@pytest.mark.usefixtures("with_torch")
def test_registered_operators_bind_by_their_schemas_and_declarations(cli):
    cli.write("ops.cpp", OPERATORS)
    cli.write("slope.h", "#define SLOPE 1\n")
    cli.run_script(sys.executable, cli.write("runs.py", MANY_RUNS))


def test_a_file_with_no_binding_block_is_given_one_and_built_again_only_if_damaged(cli, with_torch):
    arguments = ("--op", "relu2", *SMALL, *with_torch, "--providers", cli.write("stable.cpp", STABLE))
    cli.assert_all_right(*arguments)
    (library,) = cli.folder.glob("cache/*/*.so")
    built = library.stat().st_mtime_ns
    (library.parent / "lock").touch()  # as a build that was killed leaves it
    cli.assert_all_right(*arguments)
    assert library.stat().st_mtime_ns == built
    for file in (library, *cli.folder.glob("cache/glue-*")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    cli.assert_all_right(*arguments)


def test_lean_headers_keep_what_the_source_names_and_a_failure_falls_back(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from gpubench._providers import extension_build
    from gpubench._providers.extension_headers import lean_headers

    text = "#include <torch/extension.h>\nauto f(torch::Tensor x) { return at::relu_(at::mm_out(x, x, x)); }"
    functions = lean_headers(text)["ATen/Functions.h"]
    assert [f"ops/{name}.h>" in functions for name in ("relu", "mm", "conv2d")] == [True, True, False]
    assert lean_headers(text + "torch::nn::Linear layer;") == {}

    def compiler(folder, name, files, flags, with_cuda):
        if "-DAT_PER_OPERATOR_HEADERS" in flags:
            raise RuntimeError("error: __half is not declared")
        return flags

    (tmp_path / "lean").mkdir()
    monkeypatch.setattr(extension_build, "_run_ninja", compiler)
    assert extension_build._compile_and_load(tmp_path, "f", [], ["-O1"], False) == ["-O1"]


@pytest.mark.gpu
def test_pybind_over_two_sources(cli, with_torch):
    sources = f"{cli.write('binding.cpp', PYBIND)}+{cli.write('kernel.cu', KERNEL)}"
    providers = ("--providers", f"{sources}:forward,{sources}:into")
    rows = cli.assert_all_right("--op", "silu", *SMALL, *with_torch, *providers, "--timeout", 20)
    assert [row["details"]["call"] for row in rows] == ["forward(x)", "into(y = out, x)"]
    assert [way.read_text() for way in cli.folder.glob("cache/*/way")] == ["0"]  # The lean headers served.


@pytest.mark.gpu
def test_an_extension_on_the_default_stream_is_timed(cli, with_torch):
    large = ("--op", "silu", "--dtype", "fp32", "--sizes", "4096x8192", "--budget", 20)
    (row,) = cli.assert_all_right(*large, *with_torch, "--providers", cli.write("kernel.cu", KERNEL))
    assert row["gbps"] < 20_000  # No memory is that fast, but work that escaped the timer would be.
