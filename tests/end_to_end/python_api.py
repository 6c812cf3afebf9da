"""The Python package, tested inside the interpreter that has PyTorch. The argument is the torch device."""

import sys
import unittest

import pandas
import torch

import gpubench
from gpubench import attention, kernels

DEVICE = sys.argv.pop(1)
silu = torch.nn.functional.silu


class Api(unittest.TestCase):
    def test_a_sweep_takes_callables_and_gives_rows_for_pandas(self):
        providers = {
            "ours": "fused",
            "eager": lambda gate, up: silu(gate) * up,
            "bad": lambda gate, up: gate * up,
            "call": lambda x, out: kernels.forward("swiglu", x, out=out),
        }
        rows = gpubench.run(providers, op="silu_and_mul", sizes=["4x96"], row_pad=3, device=DEVICE, budget=2)
        frame = pandas.DataFrame(rows).set_index("provider")
        self.assertEqual(list(frame.status), ["ok", "ok", "wrong", "ok"])
        self.assertEqual(frame.speedup["ours"], 1)
        self.assertGreater(frame.latency_us["eager"], 0)
        with self.assertRaisesRegex(ValueError, "did you mean 'silu'"):
            gpubench.run(op="silo")

    def test_any_callables_are_checked_and_compared(self):
        x = torch.randn(64, 512, device=DEVICE)
        functions = {"once": torch.sin, "often": lambda x: [x.sin() for _ in range(8)][-1], "bad": torch.cos}
        once, often, bad = gpubench.compare(
            functions, [x], reference=lambda x: x.double().sin(), flops=x.numel(), budget=20
        )
        self.assertEqual(
            (once["cache"], often["verdict"], bad["status"], bad["speedup"]),
            ("cold", "slower", "wrong", None),
        )
        self.assertAlmostEqual(once["gbps"] * once["latency_us"] * 1e3 / (2 * x.nbytes), 1, places=3)

    def test_do_bench_returns_milliseconds(self):
        x = torch.randn(1024, device=DEVICE)
        low, high = gpubench.do_bench(lambda: x + 1, quantiles=[0.2, 0.8], budget=5)
        self.assertTrue(1e-4 < low <= high < 1)
        with self.assertRaisesRegex(ValueError, "inputs"):
            gpubench.do_bench(lambda: x + 1, cache="cold")

    def test_kernels_match_torch_on_strided_batches(self):
        x = torch.randn(2, 3, 50, device=DEVICE)[..., 1:43].requires_grad_()
        expected = torch.nn.functional.gelu(x[..., :21]) * x[..., 21:]
        torch.testing.assert_close(kernels.forward("gelu_and_mul", x), expected)
        torch.testing.assert_close(
            kernels.backward("gelu_and_mul", expected, x), torch.autograd.grad(expected, x, expected)
        )
        codes, scales = kernels.silu_and_mul_fp8(x.half(), group=None)
        torch.testing.assert_close(
            codes.float() * scales, silu(x[..., :21]) * x[..., 21:], rtol=0.07, atol=0.01
        )
        self.assertEqual(kernels.clamp_position(torch.tensor([0, 5], device=DEVICE)).tolist(), [0, 4])
        self.assertEqual(kernels.forward("silu_and_mul", x[:0]).shape, (0, 3, 21))

    def test_attention_is_a_provider_in_both_directions(self):
        def forward(q, k, v, offsets, position, time, timestamps, max_length):
            tables = {"position": position, "time": time, "timestamps": timestamps}
            return attention.forward(q, k, v, offsets, max_length=max_length, **tables)

        case = {"op": "ragged_attention", "sizes": "2x2x20x50", "device": DEVICE, "iters": 6}
        rows = gpubench.run({"call": forward}, param="bias=all", **case)
        rows += gpubench.run({"call": attention.backward}, mode="bwd", **case)
        self.assertEqual([row["status"] for row in rows], ["ok", "ok"], rows)
        q = torch.zeros(3, 1, 32, device=DEVICE).half()
        with self.assertRaisesRegex(ValueError, "64 or 128"):
            attention.forward(q, q, q, torch.tensor([0, 3], device=DEVICE), max_length=3)

    def test_kernels_name_bad_arguments(self):
        x = torch.randn(4, 6, device=DEVICE)
        for message, call in {
            "strides": lambda: kernels.forward("silu", x.T),
            "even last dimension": lambda: kernels.forward("silu_and_mul", x[:, :5]),
            "no parameter limit": lambda: kernels.forward("silu", x, limit=1),
            "does not take": lambda: kernels.forward("silu", x.int()),
            "expected": lambda: kernels.forward("silu", x, out=x[:2]),
        }.items():
            with self.assertRaisesRegex(ValueError, message):
                call()


unittest.main()
