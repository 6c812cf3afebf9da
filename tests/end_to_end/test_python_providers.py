import subprocess

from harness import PYTHON, ROOT, TINY, CommandTest, needs_torch

FAULTY = ROOT / "tests/end_to_end/faulty.py"
FAULTS = {
    "right": ("ok", ""),
    "fills_out": ("ok", ""),
    "zeros": ("wrong", "expected"),
    "changes_input": ("wrong", "of its input"),
    "remembers": ("wrong", "new contents"),
    "tenth_call": ("wrong", "timed launches"),
    "wrong_dtype": ("error", "torch.float32"),
    "raises": ("error", 'raise KeyError("a planted exception")'),
    "aborts": ("error", "Aborted"),
}
WITH_TORCH = ("--python", PYTHON)
DELAY_CHECK = """
from gpubench.adapters._autotuning import steady_inductor
import torch
from torch._inductor.runtime import triton_heuristics as tuner

torch.cuda._sleep = lambda cycles: print("delay")
type(tuner.benchmarker).benchmark_gpu = lambda self, launch, **options: launch()
with steady_inductor():
    tuner.benchmarker.benchmark(fn=lambda: print("launch"), device="cuda")
tuner.benchmarker.benchmark(fn=lambda: print("launch"), device="cuda")
"""


@needs_torch
class Eager(CommandTest):
    def test_eager_torch_earns_standard_on_every_op(self):
        cases = (
            "--op",
            "all",
            "--sizes",
            "5x300,77",
            "--tokens",
            1,
            "--mode",
            "fwd,bwd,fwd_bwd",
            "--layout",
            "packed,split",
        )
        self.assert_all_right(
            *cases,
            "--dtype",
            "bf16,fp16,fp32,int64",
            "--iters",
            6,
            "--warmup",
            0,
            "--providers",
            "torch",
            *WITH_TORCH,
        )

    def test_padded_attention_is_right_with_and_without_a_bias(self):
        cases = ("--op", "ragged_attention", "--sizes", "3x2x40x100", "--iters", 6, *WITH_TORCH)
        self.assert_all_right(
            *cases,
            "--mode",
            "fwd,bwd",
            "--dtype",
            "bf16,fp16",
            "--param",
            "bias=none,all",
            "--check",
            "full",
            "--providers",
            "torch",
        )


class GpuEager(Eager):
    device = "cuda"


@needs_torch
class Compiled(CommandTest):
    def test_attention_compiles_whole(self):
        case = ("--op", "ragged_attention", "--sizes", "3x2x40x100", "--mode", "fwd_bwd", "--iters", 6)
        self.assert_all_right(*case, "--providers", "torch_compile", *WITH_TORCH)

    def test_torch_compile_runs_forward_and_backward(self):
        self.assert_all_right(*TINY, "--mode", "fwd,bwd", "--providers", "fused,torch_compile", *WITH_TORCH)

    def test_inductor_is_tuned_behind_a_delay_and_left_as_it_was(self):
        environment = self.environment_with_package()
        done = subprocess.run([PYTHON, "-c", DELAY_CHECK], env=environment, capture_output=True, text=True)
        self.assertEqual(done.stdout.split(), ["delay", "launch", "launch"], done.stderr)


class GpuCompiled(Compiled):
    device = "cuda"


@needs_torch
class Functions(CommandTest):
    faults = FAULTS

    def test_each_planted_fault_costs_its_own_row(self):
        providers = ",".join(f"{name}={FAULTY}:{name}" for name in self.faults)
        rows = self.rows(*TINY, "--providers", providers, *WITH_TORCH, status=1)
        for name, (status, fragment) in self.faults.items():
            self.assertEqual(rows[name]["status"], status, rows[name])
            self.assertIn(fragment, rows[name].get("message", ""))
        self.assertIn("more chatter", self.errors)

    def test_backward_comes_from_autograd_or_from_a_function_of_dy(self):
        providers = f"{ROOT}/examples/silu_and_mul_torch.py:silu_and_mul,{FAULTY}:by_hand_backward"
        self.assert_all_right(
            *TINY, "--mode", "bwd", "--layout", "packed,split", "--providers", providers, *WITH_TORCH
        )

    def test_a_module_is_found_or_its_install_command_given(self):
        providers = "torch.nn.functional:gelu,torch:ops.aten.gelu,no_such_package:f"
        rows = self.rows(
            "--op", "gelu", "--sizes", "2x64", "--budget", 2, "--providers", providers, *WITH_TORCH
        )
        self.assertEqual([row["status"] for row in rows.values()], ["ok", "ok", "unsupported"], rows)
        self.assertIn("pip install no_such_package", rows["no_such_package:f"]["message"])

    def test_the_package_and_its_example(self):
        environment = self.environment_with_package()
        for script in ("tests/end_to_end/python_api.py", "examples/rms_norm_compare.py"):
            done = subprocess.run(
                [PYTHON, ROOT / script, self.device.replace("host", "cpu")],
                env=environment,
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("built in ok", done.stdout)


class GpuFunctions(Functions):
    device = "cuda"
    faults = FAULTS | {
        "other_stream": ("wrong", ""),
        "synchronises": ("error", "--timer events"),
    }


@needs_torch
class GpuTriton(CommandTest):
    device = "cuda"

    def test_triton_is_right_and_records_its_configuration(self):
        ops = "silu_and_mul,gelu_and_mul,swigluoai_and_mul,gelu_new"
        rows = self.assert_all_right(
            "--op", ops, "--sizes", "5x300", "--mode", "fwd_bwd", "--providers", "triton", *WITH_TORCH
        )
        self.assertIn("block_columns", rows[0]["details"]["config"])
        self.assert_all_right(
            *TINY, "--providers", f"{ROOT}/examples/silu_and_mul_triton.py:silu_and_mul", *WITH_TORCH
        )


class WithoutPython(CommandTest):
    def test_only_the_python_rows_are_lost(self):
        self.environment["PATH"] = ""
        rows = self.rows(*TINY, "--providers", "fused,torch")
        self.assertEqual([row["status"] for row in rows.values()], ["ok", "unsupported"])
        self.assertIn("--python", rows["torch"]["message"])
