"""Checks and times an op that gpubench does not know: python examples/rms_norm_compare.py"""

import torch

import gpubench


def by_hand(x: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def built_in(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6)


def main() -> None:
    x = torch.randn(256, 4096, device="cuda" if torch.cuda.is_available() else "cpu")
    rows = gpubench.compare(
        {"by hand": by_hand, "built in": built_in}, [x], reference=lambda x: by_hand(x.double())
    )
    for row in rows:
        print(row["provider"], row["status"], row["latency_us"], "us", row["speedup"], row["verdict"])


if __name__ == "__main__":
    main()
