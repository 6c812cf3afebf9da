"""Trains a small Llama twice, as transformers has it and with gpubench's operator, and times one
feed-forward layer in inference, where that operator puts the activation inside the first product.

python examples/llama_mlp.py

It needs transformers. The weights and the tokens are random, so nothing is downloaded.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import linear, silu
from transformers import LlamaConfig, LlamaForCausalLM

import gpubench.ops


def fused_forward(mlp: Any, x: torch.Tensor) -> Any:
    return mlp.down_proj(torch.ops.gpubench.linear_silu_and_mul(x, mlp.gate_proj.weight, mlp.up_proj.weight))


def fuse(model: Any) -> None:
    for layer in model.model.layers:
        layer.mlp.forward = fused_forward.__get__(layer.mlp)


# The swap ends here. The rest measures it.


@dataclass
class Training:
    saved_bytes: int
    losses: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None


def bytes_saved_for_backward(model: Any, tokens: torch.Tensor) -> int:
    storages = {}

    def keep(tensor: torch.Tensor) -> None:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: tokens):
        model(tokens, labels=tokens)
    return sum(storage.nbytes() for storage in storages.values())


def train(options: argparse.Namespace, fused: bool) -> Training:
    torch.manual_seed(0)
    sizes: dict[str, Any] = {
        "vocab_size": 1024,
        "hidden_size": options.hidden,
        "intermediate_size": options.hidden * 7 // 2,
        "num_hidden_layers": 4,
        "num_attention_heads": max(options.hidden // 128, 1),
        "use_cache": False,
    }
    on_gpu = torch.device(options.device).type == "cuda"
    model: Any = LlamaForCausalLM(LlamaConfig(**sizes))
    model.to(options.device, torch.bfloat16 if on_gpu else torch.float32)
    if fused:
        fuse(model)
    tokens = torch.randint(1024, (1, options.tokens), device=options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    result = Training(bytes_saved_for_backward(model, tokens))
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(options.device)
    for _ in range(options.steps):
        start = time.perf_counter()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        result.losses.append(loss.item())  # This waits for the device.
        result.step_seconds.append(time.perf_counter() - start)
    if on_gpu:
        result.peak_bytes = torch.cuda.max_memory_allocated(options.device)
    return result


def time_layer(tokens: int, hidden: int, d: int, device: str) -> list[float]:
    """In microseconds, with cold weights. `separate` has gate and up in one product, as an engine would."""
    ops = torch.ops.gpubench

    def stock(x: torch.Tensor, first: torch.Tensor, down: torch.Tensor) -> Any:
        return linear(silu(linear(x, first[:d])) * linear(x, first[d:]), down)

    layers = {
        "stock": stock,
        "separate": lambda x, first, down: linear(ops.silu_and_mul(linear(x, first)), down),
        "fused": lambda x, first, down: linear(ops.linear_silu_and_mul(x, first), down),
    }
    inputs = [
        torch.randn(rows, columns, device=device, dtype=torch.bfloat16) * scale
        for rows, columns, scale in ((tokens, hidden, 1), (2 * d, hidden, hidden**-0.5), (hidden, d, d**-0.5))
    ]
    return [row["latency_us"] or math.nan for row in gpubench.compare(layers, inputs)]


def main() -> tuple[Training, Training]:
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if has_gpu else "cpu")
    parser.add_argument("--hidden", type=int, default=2048 if has_gpu else 256)
    parser.add_argument("--tokens", type=int, default=8192 if has_gpu else 256)
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()
    runs = train(options, fused=False), train(options, fused=True)

    def show(label: str, values: list[float]) -> None:
        print(f"{label:<24}" + "".join(f"{value:12.4f}" for value in values))

    print(f"{'':<24}{'stock':>12}{'fused':>12}")
    for step in range(options.steps):
        show(f"loss at step {step}", [run.losses[step] for run in runs])
    show("median step, ms", [1e3 * statistics.median(run.step_seconds) for run in runs])
    show("saved for backward, MB", [run.saved_bytes / 1e6 for run in runs])
    if peaks := [run.peak_bytes / 1e6 for run in runs if run.peak_bytes]:
        show("peak memory, MB", peaks)
    print(f"\n{'one layer, µs':<24}{'stock':>12}{'separate':>12}{'fused':>12}")
    for tokens in (16, options.tokens):
        show(f"{tokens} tokens", time_layer(tokens, options.hidden, options.hidden * 7 // 2, options.device))
    return runs


if __name__ == "__main__":
    main()
