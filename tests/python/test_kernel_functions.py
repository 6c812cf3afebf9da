"""The functions of gpubench.kernels and gpubench.attention."""

import pytest

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

import gpubench  # noqa: E402
from gpubench import attention, kernels  # noqa: E402

silu = torch.nn.functional.silu


@pytest.fixture
def x(torch_device):
    return torch.randn(8, 64).to(torch_device)


def swiglu(gate, up):
    return silu(gate) * up


def test_forward_and_backward_take_split_operands_and_parameters(x):
    gate, up, dy = x.requires_grad_(), x.detach().flip(0).requires_grad_(), x.detach().cos()
    expected = torch.where(gate > 0.5, gate, 0) * up
    out = torch.empty_like(dy)
    assert kernels.forward("fatrelu_and_mul", gate, up, out=out, threshold=0.5, dependent=True) is out
    torch.testing.assert_close(out, expected)
    gradients = kernels.backward("fatrelu_and_mul", dy, gate, up, threshold=0.5)
    assert type(gradients) is tuple
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, (gate, up), dy))


def test_parameters_go_by_name_and_keep_their_defaults(x):
    gate, up = x[:, 0::2].clamp(max=1), x[:, 1::2].clamp(-1, 1)
    expected = (up + 1) * gate * torch.sigmoid(1.702 * gate)
    torch.testing.assert_close(kernels.forward("swigluoai_and_mul", x, limit=1), expected)


@pytest.mark.parametrize(("options", "groups"), [({}, 2), ({"group": 64}, 4), ({"group": None}, 1)])
def test_fp8_has_a_scale_for_each_group(x, options, groups):
    gate = x.view(2, 256).bfloat16()
    codes, scales = kernels.silu_and_mul_fp8(gate, gate, **options)
    assert (codes.dtype, codes.shape) == (torch.float8_e4m3fn, (2, 256))
    expected = swiglu(gate.float(), gate.float()).view(2, groups, -1).abs().amax(-1) / 448
    torch.testing.assert_close(scales, expected, rtol=1e-3, atol=0)


def test_fp8_takes_a_fixed_scale(x):
    scale = torch.tensor(0.5, device=x.device)
    codes, returned = kernels.silu_and_mul_fp8(x.half(), scale=scale)
    assert returned is scale
    torch.testing.assert_close(codes.float() * 0.5, swiglu(*x.chunk(2, -1)), rtol=0.07, atol=0.01)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_clamp_position_keeps_the_shape_and_dtype(torch_device, dtype):
    x = torch.tensor([[-3, 0], [1, 9]], dtype=dtype, device=torch_device)
    torch.testing.assert_close(kernels.clamp_position(x), (x - 1).clamp(min=0))


def test_attention_gives_its_gradients_in_order(torch_device):
    length = 4
    values = torch.randn(4, length, 1, 64).half().to(torch_device)
    position = torch.linspace(-1, 1, 2 * length - 1, device=torch_device)
    time_weights = torch.tensor([0.5, 9], device=torch_device)
    q, k, v, by_position, by_time = leaves = [
        tensor.float().clone().requires_grad_() for tensor in (*values[:3], position, time_weights)
    ]
    index = torch.arange(length, device=torch_device)
    scores = q[:, 0] @ k[:, 0].T / 8 + by_position[index - index[:, None] + length - 1] + by_time[0]
    expected = (silu(scores).tril() / length @ v[:, 0])[:, None]

    operands = (*values[:3], torch.tensor([0, length], device=torch_device))
    timestamps = torch.zeros(1, length + 1, dtype=torch.int64, device=torch_device)
    options = {"max_length": length, "position": position, "time": time_weights, "timestamps": timestamps}
    loosely = {"rtol": 0.01, "atol": 0.01, "check_dtype": False}
    torch.testing.assert_close(attention.forward(*operands, **options), expected, **loosely)
    gradients = attention.backward(*operands, dy=values[3], **options)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, leaves, values[3].float()), **loosely)
    assert len(attention.backward(*operands, dy=values[3], max_length=length)) == 3


def test_kernels_match_torch_on_strided_batches(torch_device):
    x = torch.randn(2, 3, 50, device=torch_device)[..., 1:43].requires_grad_()
    expected = torch.nn.functional.gelu(x[..., :21]) * x[..., 21:]
    torch.testing.assert_close(kernels.forward("gelu_and_mul", x), expected)
    torch.testing.assert_close(
        kernels.backward("gelu_and_mul", expected, x), torch.autograd.grad(expected, x, expected)
    )
    codes, scales = kernels.silu_and_mul_fp8(x.half(), group=None)
    torch.testing.assert_close(codes.float() * scales, silu(x[..., :21]) * x[..., 21:], rtol=0.07, atol=0.01)
    assert kernels.forward("silu_and_mul", x[:0]).shape == (0, 3, 21)


BAD_CALLS = {
    "dy is None": lambda x: kernels.backward("silu", None, x),
    "does not take up": lambda x: kernels.forward("silu", x, x),
    "out is": lambda x: kernels.forward("silu", x.requires_grad_(), out=x.new_empty(2, 4, 6)),
    "even last dimension": lambda x: kernels.forward("silu_and_mul", x[:, :5]),
    "no parameter limit": lambda x: kernels.forward("silu", x, limit=1),
    "does not take": lambda x: kernels.forward("silu", x.int()),
    "expected": lambda x: kernels.forward("silu", x, out=x[:2]),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_kernels_name_bad_arguments(torch_device, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](torch.randn(4, 6, device=torch_device))


def test_attention_is_a_provider_in_both_directions(device):
    def forward(q, k, v, offsets, position, time, timestamps, max_length, alpha):
        tables = {"position": position, "time": time, "timestamps": timestamps}
        return attention.forward(q, k, v, offsets, max_length=max_length, alpha=alpha, **tables)

    case = {"op": "ragged_attention", "sizes": "2x2x20x50", "device": device, "iters": 6}
    rows = gpubench.run({"call": forward}, param="bias=all", **case)
    rows += gpubench.run({"call": attention.backward}, mode="bwd", **case)
    assert [row["status"] for row in rows] == ["ok", "ok"], rows


def test_attention_takes_the_scale_of_its_scores(device):
    def usual_scale(q, k, v, offsets, max_length):
        return attention.forward(q, k, v, offsets, max_length=max_length)

    case = {"op": "ragged_attention", "sizes": "2x2x20x50", "device": device, "iters": 6}
    providers = {"fused": "fused", "naive": "naive", "torch": "torch"}
    rows = gpubench.run(providers, param={"alpha": [0.0078125, 0.25], "bias": "all"}, mode="fwd_bwd", **case)
    assert [row["status"] for row in rows] == ["ok"] * 6, rows
    rows = gpubench.run({"given": attention.forward, "usual": usual_scale}, param="alpha=0.25", **case)
    assert [row["status"] for row in rows] == ["ok", "wrong"], rows


def test_attention_names_the_head_sizes_that_it_takes(torch_device):
    q = torch.zeros(3, 1, 32, device=torch_device).half()
    with pytest.raises(ValueError, match="64 or 128"):
        attention.forward(q, q, q, torch.tensor([0, 3], device=torch_device), max_length=3)
