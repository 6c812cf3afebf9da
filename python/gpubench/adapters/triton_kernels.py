"""`triton`: the activations and their gradients as one autotuned kernel."""

from gpubench._case import Case, Solution, Tensors, require, require_gpu

_ACTIVATIONS = {
    "silu_and_mul": "swish",
    "mul_and_silu": "swish",
    "silu": "swish",
    "quick_gelu": "swish",
    "swigluoai_and_mul": "clamped_swish",
    "gelu_and_mul": "gelu",
    "gelu": "gelu",
    "gelu_tanh_and_mul": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "fatrelu_and_mul": "fatrelu",
    "relu2": "relu2",
    "clamp_position": "clamp_position",
}


def solve(case: Case) -> Solution:
    triton = require("triton", "triton")
    require_gpu(case)
    if case.op not in _ACTIVATIONS:
        raise NotImplementedError(f"it has no {case.op}")
    from gpubench.adapters._triton_source import activation_kernel

    first = case.params.get("threshold", case.params.get("alpha", 1.702 if case.op == "quick_gelu" else 1.0))
    chosen: dict[str, str] = {"triton": triton.__version__}

    def launch(inputs: Tensors, dy: Tensors, outputs: Tensors) -> None:
        operands = [tensor if tensor.dim() == 2 else tensor[None] for tensor in case.apart(inputs)]
        gate, up = operands[0], operands[-1]
        results = case.apart(outputs) if dy else outputs
        rows, width = gate.shape
        activation_kernel[
            lambda meta: (triton.cdiv(rows, meta["block_rows"]) * triton.cdiv(width, meta["block_columns"]),)
        ](
            gate,
            up,
            (dy or operands)[0],
            results[0],
            results[-1],
            rows,
            width,
            gate.stride(0),
            (dy or operands)[0].stride(0),
            results[0].stride(0),
            first,
            case.params.get("limit", 0.0),
            kind=_ACTIVATIONS[case.op],
            gated=len(operands) == 2,
            backward=bool(dy),
            step=gate.stride(1),
        )
        chosen["backward_config" if dy else "config"] = str(activation_kernel.best_config)

    def call(inputs: Tensors, outputs: Tensors) -> None:
        if case.mode != "bwd":
            launch(inputs if case.mode == "fwd" else inputs[:-1], [], outputs[:1])
        if case.mode != "fwd":
            launch(inputs[:-1], inputs[-1:], outputs if case.mode == "bwd" else outputs[1:])

    return Solution(call, details=lambda: chosen)
