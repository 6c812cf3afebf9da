"""`--model` gives the op and the widths that transformers builds, or says what it assumed."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("GPUBENCH_PROGRAM", ROOT / "build/gpubench")).resolve()
LLAMA = {"model_type": "llama", "hidden_act": "silu", "intermediate_size": 64}
EXPERTS = {"hidden_act": "silu", "intermediate_size": 64, "moe_intermediate_size": 8}


@pytest.fixture
def run(tmp_path):
    def run_with(config, *flags):
        (tmp_path / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
        command = [PROGRAM, "--model", "config.json", "--tokens", "1", "--dry-run", "--json", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run_with


def cases_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["cases"]


def op_and_widths(result):
    cases = cases_of(result)
    (op,) = {case["op"] for case in cases}
    return op, [case["shape"][1] for case in cases]


def assert_refused(result, *fragments):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    for fragment in fragments:
        assert fragment in result.stderr


@pytest.mark.parametrize(
    ("model_type", "keys", "op", "widths"),
    [
        ("wav2vec2", {"hidden_act": "gelu", "intermediate_size": 3072}, "gelu", [3072]),
        ("modernbert", {"hidden_activation": "gelu", "intermediate_size": 64}, "gelu_and_mul", [64]),
        ("gemma", {"hidden_act": "gelu", "intermediate_size": 64}, "gelu_tanh_and_mul", [64]),
        (" Llama", {"hidden_act": " SiLU ", "intermediate_size": 64}, "silu_and_mul", [64]),
        ("qwen", {"hidden_size": 4096, "intermediate_size": 22016}, "silu_and_mul", [11008]),
        ("chatglm", {"ffn_hidden_size": 13696}, "silu_and_mul", [13696]),
        ("falcon", {"hidden_size": 4544, "activation": "gelu"}, "gelu", [18176]),
        ("falcon", {"hidden_size": 16, "ffn_hidden_size": 24, "activation": "gelu"}, "gelu", [24]),
        ("bloom", {"n_embed": 16}, "gelu_new", [64]),
        ("gpt2", {"n_embd": 8, "n_inner": None, "activation_function": "gelu_new"}, "gelu_new", [32]),
        ("bart", {"activation_function": "gelu", "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}, "gelu", [8]),
        ("t5", {"feed_forward_proj": "gated-gelu", "d_ff": 64}, "gelu_tanh_and_mul", [64]),
        ("mt5", {"feed_forward_proj": "gelu", "d_ff": 64}, "gelu", [64]),
        ("dinov2", {"hidden_size": 1536, "mlp_ratio": 4, "use_swiglu_ffn": True}, "silu_and_mul", [4096]),
        ("swin", {"embed_dim": 8, "mlp_ratio": 4.0, "hidden_act": "gelu"}, "gelu", [32, 64, 128, 256]),
        ("dbrx", {"ffn_config": {"ffn_hidden_size": 8, "ffn_act_fn": {"name": "silu"}}}, "silu_and_mul", [8]),
        ("llava", {"text_config": LLAMA, "vision_config": {"intermediate_size": 8}}, "silu_and_mul", [64]),
        ("qwen2_5_omni", {"thinker_config": {"text_config": LLAMA}}, "silu_and_mul", [64]),
        ("internvl_chat", {"llm_config": LLAMA}, "silu_and_mul", [64]),
    ],
)
def test_the_model_type_decides_the_gate_and_the_keys(run, model_type, keys, op, widths):
    result = run({"model_type": model_type} | keys)
    assert op_and_widths(result) == (op, widths)
    assert "assumed" not in result.stderr


@pytest.mark.parametrize(
    ("model_type", "keys", "widths"),
    [
        ("deepseek_v2", {"n_shared_experts": 2, "first_k_dense_replace": 1}, [64, 8, 16]),
        ("deepseek_v2", {"n_shared_experts": 2, "first_k_dense_replace": 0}, [8, 16]),
        ("deepseek_v3", {"n_shared_experts": 0, "first_k_dense_replace": 3}, [64, 8]),
        ("qwen3_moe", {"mlp_only_layers": [], "decoder_sparse_step": 1}, [8]),
        ("qwen3_moe", {"mlp_only_layers": [0]}, [64, 8]),
        ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "sparse"], "n_shared_experts": 1}, [8]),
        ("llama4_text", {"intermediate_size_mlp": 128, "interleave_moe_layer_step": 1}, [64]),
        ("llama4_text", {"intermediate_size_mlp": 128, "interleave_moe_layer_step": 2}, [128, 64]),
        ("llama4_text", {"intermediate_size_mlp": 128, "moe_layers": [0, 1], "num_hidden_layers": 2}, [64]),
        ("llama4_text", {"interleave_moe_layer_step": 2, "moe_layers": list(range(48))}, [64]),
        ("gemma4_text", {"use_double_wide_mlp": True, "num_kv_shared_layers": 2}, [64, 128]),
        ("gemma4_text", {"use_double_wide_mlp": True, "num_kv_shared_layers": 0}, [64]),
        ("mobilevitv2", {"base_attn_unit_dims": [100, 36], "width_multiplier": 0.75}, [144, 64]),
        ("gemma3n_text", {"intermediate_size": [8, 16], "activation_sparsity_pattern": [0, 0.9]}, [8]),
        ("gemma3n_text", {"intermediate_size": [8, 16], "num_hidden_layers": 2}, [8, 16]),
        ("nemotron_h", {"hybrid_override_pattern": "M-M*-"}, [64]),
    ],
)
def test_only_the_layers_that_the_model_has_give_widths(run, model_type, keys, widths):
    assert op_and_widths(run({"model_type": model_type} | EXPERTS | keys))[1] == widths


@pytest.mark.parametrize(
    ("config", "widths", "assumption"),
    [
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, [11008], "size = 11008"),
        ({"model_type": "pe_audio", "text_config": {}}, [2624], "size = 2624"),
        ({"model_type": "paligemma"}, [16384], "it has no text_config"),
        ({"model_type": "qwen2_vl", "hidden_act": "silu", "intermediate_size": 64}, [64], "no text_config"),
        ({"model_type": "novel", "hidden_act": "gelu", "intermediate_size": 64}, [64], "is gated 'gelu'"),
        ({"hidden_act": "relu2", "d_ff": 8}, [8], "is ungated 'relu2', as it has no model_type"),
        ({"model_type": "gemma3n_text", "intermediate_size": [8] * 10 + [16, 24]}, [16, 24], "sparsity"),
    ],
)
def test_what_the_config_does_not_settle_is_stated(run, config, widths, assumption):
    result = run(config)
    assert op_and_widths(result)[1] == widths
    assert any("assumed" in line and assumption in line for line in result.stderr.splitlines())


CLAMPED = ("silu_and_mul_clamp", {"alpha": 1, "limit": 5, "beta": 0})


@pytest.mark.parametrize(
    ("config", "op", "params"),
    [
        (
            {"model_type": "gpt_oss", "intermediate_size": 64, "swiglu_limit": 5.0},
            "swigluoai_and_mul",
            {"alpha": 1.702, "limit": 5},
        ),
        ({"model_type": "deepseek_v4", "moe_intermediate_size": 64, "swiglu_limit": 5.0}, *CLAMPED),
        (LLAMA | {"model_type": "novel", "swiglu_limit": 5.0}, *CLAMPED),
        (
            {"model_type": "inkling2_text", "mlp_up_softcap": 20.0},
            "situ_and_mul",
            {"gate_cap": 4, "up_cap": 20},
        ),
        ({"model_type": "bitnet", "hidden_act": "relu2", "intermediate_size": 64}, "relu2_and_mul", {}),
        ({"model_type": "opt", "ffn_dim": 64}, "relu", {}),
        ({"model_type": "mt5", "feed_forward_proj": "gated-relu"}, "fatrelu_and_mul", {"threshold": 0}),
        ({"model_type": "apertus"}, "xielu", {"alpha_p": 0.8, "alpha_n": 0.8, "beta": 0.5, "eps": -1e-6}),
    ],
)
def test_the_op_and_its_parameters_come_from_the_config(run, config, op, params):
    (case,) = cases_of(run(config))
    assert (case["op"], case["params"]) == (op, params)


@pytest.mark.parametrize(
    ("config", "activation"),
    [
        ({"model_type": "bitnet", "hidden_act": "mish", "intermediate_size": 64}, "gated 'mish'"),
        ({"model_type": "opt", "activation_function": "mish", "ffn_dim": 64}, "ungated 'mish'"),
        (LLAMA | {"model_type": "novel", "hidden_act": "gelu", "swiglu_limit": 10.0}, "clamped at 10"),
    ],
)
def test_an_activation_with_no_op_is_named_and_the_widths_still_serve(run, config, activation):
    assert_refused(run(config), activation, "--op")
    assert op_and_widths(run(config, "--op", "gelu")) == ("gelu", [64])


def test_layers_with_another_activation_are_left_out_unless_the_op_is_chosen(run):
    config = {"model_type": "hy_v4", "n_shared_experts": 2, "swiglu_limit": 10.0} | EXPERTS
    result = run(config)
    assert op_and_widths(result) == ("silu_and_mul", [64, 16])
    assert "clamped at 10 at d = 8" in result.stderr
    assert op_and_widths(run(config, "--op", "gelu"))[1] == [64, 8, 16]


@pytest.mark.parametrize(
    ("keys", "fragment"),
    [
        ({"intermediate_size": "64"}, "intermediate_size: expected a whole number"),
        ({"intermediate_size": -64}, "intermediate_size: -64"),
        ({"intermediate_size": 0}, "no width"),
        ({"hidden_act": 3}, "hidden_act: expected a string"),
        ({"model_type": "bloom", "hidden_size": 1e300}, "hidden_size * 4"),
        ({"model_type": "swin", "depths": [2, 2]}, "2 stages in depths"),
        ({"model_type": "hiera", "embed_dim_multiplier": 3}, "another embed_dim_multiplier"),
        ({"num_local_experts": "8"}, "num_local_experts: expected a number"),
        ({"num_local_experts": 8.5}, "num_local_experts: 8.5"),
        ({"num_experts": 8, "num_experts_per_tok": "2"}, "num_experts_per_tok: expected"),
        ({"num_experts": 8, "quantization_config": "fp8"}, "quantization_config: expected"),
        ({"model_type": "novel", "swiglu_limit": "7"}, "swiglu_limit: expected"),
        ({"model_type": "dinov2", "use_swiglu_ffn": "True"}, "use_swiglu_ffn: expected"),
        ({"model_type": "qwen3_moe", "decoder_sparse_step": "2"}, "decoder_sparse_step: expected"),
        ({"text_config": []}, "text_config: expected an object"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(run, keys, fragment):
    assert_refused(run(LLAMA | keys), "config.json:1", fragment)


def test_a_context_takes_the_models_hidden_size_unless_one_is_given(run):
    assert (
        "a hidden size of 48 from hidden_size" in run(LLAMA | {"hidden_size": 48}, "--context", "mlp").stderr
    )
    assert "hidden size" not in run(LLAMA | {"hidden_size": 48}).stderr
    assert_refused(run(LLAMA, "--context", "mlp"), "no hidden_size", "--hidden")
    assert op_and_widths(run(LLAMA, "--context", "mlp", "--hidden", "32")) == ("silu_and_mul", [64])


def test_a_linear_op_takes_the_models_activation_and_hidden_size(run):
    def ids(config, *flags):
        return [case["id"] for case in cases_of(run(LLAMA | config, *flags))]

    gelu = {"hidden_size": 48, "hidden_act": "gelu"}
    assert ids(gelu, "--op", "linear", "--tp", "2") == ["linear_gelu_and_mul/fwd/bf16/1x32/hidden=48"]
    assert ids(gelu, "--op", "linear_swiglu_fp8") == ["linear_silu_and_mul_fp8/fwd/bf16/1x64/hidden=48"]
    for own in (["--hidden", "16"], ["--param", "hidden=16"]):
        assert ids(gelu, "--op", "linear", *own) == ["linear_gelu_and_mul/fwd/bf16/1x64/hidden=16"]
    assert_refused(run(LLAMA, "--op", "linear"), "no hidden_size", "--hidden")
    assert_refused(run(LLAMA | {"hidden_size": 44}, "--op", "linear"), "multiples of 8, not 64 and 44")
    assert_refused(run({"model_type": "gpt2", "n_embd": 64}, "--op", "linear"), "only a gated one")


def test_a_repeated_key_has_its_last_value_as_in_python(run):
    assert op_and_widths(run(json.dumps(LLAMA)[:-1] + ', "intermediate_size": 8}'))[1] == [8]


def test_nesting_is_refused_beyond_32_levels(run):
    def nested(levels):
        return '{"text_config":' * (levels - 1) + json.dumps(LLAMA | {"note": "[" * 40}) + "}" * (levels - 1)

    assert op_and_widths(run(nested(32)))[1] == [64]
    for levels in (33, 100, 500_000):
        assert_refused(run(nested(levels)), "32 levels")


def test_every_type_in_the_table_gives_widths_or_names_the_key_that_it_needs(run):
    for model_type in json.loads((ROOT / "src/plan/models/model_table.json").read_text())["types"]:
        result = run({"model_type": model_type}, "--op", "gelu")
        assert result.returncode == 0 or "it has no " in result.stderr, result.stderr


# Mixtures of experts

DEEPSEEK = EXPERTS | {"model_type": "deepseek_v3", "n_routed_experts": 16, "num_experts_per_tok": 4}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 64]}


def inputs_as(**activations):
    group = {"weights": {"num_bits": 4}, "input_activations": activations or None}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


def expert_cases(result):
    return [case for case in cases_of(result) if "experts" in case["params"]]


@pytest.mark.parametrize(
    ("config", "op", "shape", "params"),
    [
        (DEEPSEEK, "silu_and_mul", [4, 8], {"experts": 16}),
        (MIXTRAL, "silu_and_mul", [2, 64], {"experts": 8}),
        (MIXTRAL | {"num_local_experts": 8.0, "num_experts_per_tok": 2.0}, "silu_and_mul", [2, 64], {}),
        (MIXTRAL | {"num_local_experts": [0, 4, 4]}, "silu_and_mul", [2, 64], {"experts": 4}),
        (MIXTRAL | {"model_type": "llama4_text", "intermediate_size_mlp": 32}, "silu_and_mul", [2, 64], {}),
        (
            MIXTRAL | {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}},
            "swigluoai_and_mul_mxfp4",
            [2, 64],
            {"limit": 7},
        ),
        (
            DEEPSEEK
            | {
                "model_type": "deepseek_v4",
                "intermediate_size": None,
                "swiglu_limit": 5.0,
                "quantization_config": BLOCKS | {"scale_fmt": "ue8m0"},
            },
            "silu_and_mul_clamp_fp8",
            [4, 8],
            {"limit": 5, "scale": "block", "group": 64, "scale_type": "ue8m0"},
        ),
        ({"text_config": DEEPSEEK, "quantization_config": BLOCKS}, "silu_and_mul_fp8", [4, 8], {}),
    ],
)
def test_a_mixture_of_experts_adds_its_expert_case(run, config, op, shape, params):
    result = run(config)
    (case,) = expert_cases(result)
    assert (case["op"], case["shape"]) == (op, shape)
    assert params.items() <= case["params"].items()
    assert len(cases_of(result)) > 1


@pytest.mark.parametrize(
    ("scheme", "suffix", "scale"),
    [
        ({"quant_method": "fp8", "activation_scheme": "static"}, "_fp8", "static"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "_nvfp4", None),
        (inputs_as(type="int", num_bits=8, dynamic=True, group_size=None), "_int8", "token"),
        (inputs_as(type="float", num_bits=8, dynamic=True, group_size=128), "_fp8", "block"),
        (inputs_as(type="float", num_bits=8, group_size=32), "_mxfp8", None),
        (inputs_as(type="float", num_bits=4, dynamic="local", group_size=16), "_nvfp4", None),
        (inputs_as(), "", None),
        ({"quant_method": "awq"}, "", None),
    ],
)
def test_the_checkpoint_gives_the_experts_their_format(run, scheme, suffix, scale):
    result = run(MIXTRAL | {"quantization_config": scheme})
    (case,) = expert_cases(result)
    assert (case["op"], case["params"].get("scale")) == ("silu_and_mul" + suffix, scale)
    assert "assumed" not in result.stderr


FP8_INPUTS = {"input_activations": {"type": "float", "num_bits": 8, "dynamic": True}}
FP4_INPUTS = {"input_activations": {"type": "float", "num_bits": 4, "group_size": 16}}


@pytest.mark.parametrize(
    ("targets", "ignore", "suffix", "assumed"),
    [
        ((["Linear"], ["re:.*mlp.experts.*"]), [], "_nvfp4", "the experts are in second"),
        ((["Linear"], ["re:.*shared_experts.*"]), ["re:.*shared_experts.*"], "_fp8", "are in first"),
        ((["Linear"], ["re:.*self_attn.*"]), ["re:.*mlp.experts.*"], "", "leaves the experts out"),
        ((["lm_head"], ["re:.*self_attn.*"]), [], "", "leaves the experts out"),
    ],
)
def test_the_experts_take_the_format_of_the_group_that_targets_them(run, targets, ignore, suffix, assumed):
    groups = {"first": FP8_INPUTS | {"targets": targets[0]}, "second": FP4_INPUTS | {"targets": targets[1]}}
    scheme = {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}
    result = run(MIXTRAL | {"quantization_config": scheme})
    assert [case["op"] for case in expert_cases(result)] == ["silu_and_mul" + suffix]
    assert assumed in result.stderr


@pytest.mark.parametrize(
    ("config", "flags", "notice"),
    [
        (MIXTRAL, ("--op", "gelu"), "left out the case of its experts, since --op is given"),
        (MIXTRAL | {"num_local_experts": None}, (), "left out the case of its experts, since no key"),
        (MIXTRAL | {"num_local_experts": [8, 4]}, (), "assumed num_local_experts = 8 for all layers"),
        (MIXTRAL | {"intermediate_size": [64, 32]}, (), "assumed d = 64 for all experts"),
        ({"text_config": LLAMA, "vision_config": {"hidden_size": 8}}, (), "; left out vision_config\n"),
    ],
)
def test_what_is_left_out_of_a_config_is_named(run, config, flags, notice):
    assert notice in run(config, *flags).stderr


def test_levits_widths_follow_its_stages(run):
    config = {"model_type": "levit", "hidden_sizes": [192, 288, 384], "mlp_ratio": [3, 2, 1]}
    assert op_and_widths(run(config, "--op", "gelu"))[1] == [576, 384, 768]


def test_an_unknown_quantisation_is_an_assumption(run):
    assert (
        "does not know the scheme 'novel'"
        in run(MIXTRAL | {"quantization_config": {"quant_method": "novel"}}).stderr
    )


def test_flags_for_the_experts_leave_the_other_layers_alone(run):
    config = DEEPSEEK | {"quantization_config": BLOCKS}
    result = run(config, "--param", "experts=2,routing=skewed,scale_layout=columns")
    assert [case["params"]["experts"] for case in expert_cases(result)] == [2]
    assert cases_of(result)[:-1] == cases_of(run(config))[:-1]
    assert expert_cases(run(config, "--mode", "bwd"))[0]["op"] == "silu_and_mul"


def test_a_users_provider_gets_the_experts_only_when_they_are_asked_for(run):
    result = run(MIXTRAL, "--providers", "math:sin")
    assert expert_cases(result) == []
    assert "--param rows=masked adds it" in result.stderr
    assert len(expert_cases(run(MIXTRAL, "--providers", "math:sin", "--param", "rows=masked"))) == 1
