import json
import re
import resource

import pytest

from program import ROOT, TINY
from saved_runs import words

# Choosing cases


def test_sizes_are_written_in_many_ways_and_run_once(cli):
    sizes = ("--sizes", "1k, 2^10,", "2^4..32,3X5", "--tokens", 2, "--shape", "7,", 9)
    ids = cli.case_ids("--OP", "SwiGLU", *sizes, "--dtype", "torch.half")
    assert ids == [f"silu_and_mul/fwd/fp16/{shape}" for shape in ("2x1024", "2x16", "2x32", "3x5", "7x9")]


def test_flags_override_a_preset(cli):
    assert cli.case_ids("--preset", "headline", "--op", "silu", "--shape", "1,2") == ["silu/fwd/bf16/1x2"]


def test_op_filters_a_preset_that_has_several(cli):
    ids = cli.case_ids("--preset", "vllm", "--op", "fatrelu_and_mul")
    assert (len(ids), ids[-1]) == (51, "fatrelu_and_mul/fwd/bf16/524288x6144/threshold=0.5")
    assert "has no relu2" in cli.refusal("--preset", "llm", "--op", "relu2")


@pytest.mark.parametrize("path", sorted(ROOT.glob("bench_configs/*.json")), ids=lambda path: path.stem)
def test_a_preset_is_listed_and_expands_as_its_file_does(cli, path):
    assert path.stem in cli.run("list", "presets")
    assert cli.case_ids("--preset", path.stem) == cli.case_ids("--config", path) != []


def test_all_leaves_out_and_counts_what_an_op_lacks(cli):
    ops = {name.split("/")[0] for name in cli.case_ids("--op", "all", "--mode", "bwd")}
    assert "silu_and_mul" in ops
    assert not ops & {"clamp_position", "silu_and_mul_fp8"}
    errors = cli.errors
    every = {name.split("/")[0] for name in cli.case_ids("--op", "all")}
    assert f"left out {len(every - ops)} " in errors


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_spec_reads_the_same_however_it_was_saved(cli, encoding):
    text = '// by hand\n{"dtype": "fp16, fp32", "sweeps": [\n{"op": "gelu", "shape": [2, 8]},\n'
    text += '{"op": ["fatrelu-and-mul"], "sizes": "1x4", "param": {"threshold": [0, 0.5]}}]}'
    clean = cli.case_ids("--config", cli.write("spec.json", text))
    assert len(clean) == 6
    saved = ("\ufeff" + text.replace("\n", "\r\n")).encode(encoding)
    assert cli.case_ids("--config", cli.write("spec.json", saved)) == clean


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_byte_order_mark_is_refused_by_name(cli, encoding):
    path = cli.write("saved.json", '{"op": "gelu"}'.encode(encoding))
    for flag in ("--config", "--trace"):
        assert "UTF-16 with no byte-order mark" in cli.refusal(flag, path)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"intermediate_size": 64, "moe_intermediate_size": 8, "hidden_act": "silu"},
            ["silu_and_mul/32", "silu_and_mul/4"],
        ),
        (
            {"text_config": {"intermediate_size": 64, "hidden_activation": "gelu_pytorch_tanh"}},
            ["gelu_tanh_and_mul/32"],
        ),
        ({"a": '"NaN', "limit": [0, float("inf")], "d_ff": 8, "hidden_act": "relu2"}, ["relu2/4"]),
        ({"n_inner": None, "n_embd": 8, "activation_function": "gelu_new"}, ["gelu_new/16"]),
        ({"model_type": "bert", "intermediate_size": 64, "hidden_act": "gelu"}, ["gelu/32"]),
        (
            {"model_type": "gpt_oss", "intermediate_size": 64, "hidden_act": "silu", "swiglu_limit": 7.0},
            ["swigluoai_and_mul/32"],
        ),
    ],
)
def test_a_model_config_gives_the_op_and_the_widths(cli, config, expected):
    ids = cli.case_ids("--model", cli.write("config.json", json.dumps(config)), "--tp", 2, "--tokens", 1)
    assert [name.replace("fwd/bf16/1x", "") for name in ids] == expected
    assert " from " in cli.errors


# Bad input


@pytest.mark.parametrize(
    ("config", "parallelism", "pattern"),
    [
        ({"intermediate_size": 64, "hidden_act": "silu"}, 3, "3 does not divide intermediate_size = 64"),
        ({"hidden_act": "silu"}, 1, "intermediate_size"),
        ({"n_inner": 8}, 1, "hidden_act.*--op"),
    ],
)
def test_a_model_config_that_gives_no_case_gets_the_key(cli, config, parallelism, pattern):
    assert re.search(
        pattern, cli.refusal("--model", cli.write("config.json", json.dumps(config)), "--tp", parallelism)
    )


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("--op gelu_and_mull", "did you mean 'gelu_and_mul'"),
        ("--op gelu --sizes 0", "--sizes: '0' is out of range"),
        ("--op gelu --sizes -4", "--sizes: '-4' is not a size"),
        ("--op gelu --sizes 2^40x2^40", "2^48"),
        ("--op gelu --dtype int32", "it has bf16, fp16, fp32"),
        ("--op clamp_position --mode bwd", "it has fwd"),
        ("--op swigluoai_and_mul --param beta=1", "it has alpha, limit"),
        ("--op swigluoai_and_mul --param limit=nan", "--param limit: 'nan'"),
        ("--op gelu --providers fussed", "did you mean 'fused'"),
        ("--op gelu --providers gone.cu", "gone.cu: No such file"),
        ("--op gelu --providers a=fused,a=naive", "label 'a'"),
        ("--op gelu --baseline rowwise", "--baseline"),
        ("--op gelu --iters 1.5", "--iters: '1.5'"),
        ("--op gelu --size 4", "did you mean '--sizes'"),
        ("--op gelu -o out.xyz", "names no format"),
        ("--op gelu --shard 5/4", "--shard"),
        ("--sizes 4", "--op is required"),
    ],
)
def test_a_bad_flag_gets_one_line_and_touches_no_output(cli, flags, fragment):
    assert fragment in cli.refusal(*flags.split(), "-o", cli.write("kept.json", "earlier"))
    assert [(path.name, path.read_text()) for path in cli.folder.iterdir()] == [("kept.json", "earlier")]


BAD_SPECS = {
    "spec.json:2: size: unknown key 'size'; did you mean 'sizes'": '{"op": "gelu",\n"size": 4}',
    "spec.json:3: sweeps[1].sizes: 'x'": '{"sweeps": [\n{"op": "gelu"},\n{"op": "gelu", "sizes": [4, "x"]}]}',
    "spec.json:2: op is given twice": '{"op": "gelu",\n"op": "silu"}',
    "whole run": '{"sweeps": [{"op": "gelu", "cache": "warm"}]}',
    "found an object": '{"op": {"a": 1}}',
    "spec.json:2: not valid JSON": '{"op":\n"gel',
    "empty": "",
    "32 levels": "[" * 50000 + "]" * 50000,
    "1 MiB": " " * (1 << 20) + "{}",
}


@pytest.mark.parametrize("fragment", BAD_SPECS)
def test_a_bad_spec_gets_its_file_line_and_key(cli, fragment):
    assert fragment in cli.refusal("--config", cli.write("spec.json", BAD_SPECS[fragment]))


def test_too_many_cases_are_refused_before_they_are_made(cli):
    many = ",".join(map(str, range(1, 5000)))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    assert "100000 cases" in cli.refusal("--op", "all", "--sizes", many, "--tokens", many)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 10


def test_a_missing_card_is_an_error_and_no_fall_back(cli):
    cli.refusal(*TINY, "--device", "cuda:200", "-o", cli.write("kept.json", "earlier"), status=3)
    assert cli.read("kept.json") == "earlier"


# Runs


def test_the_main_command_finds_its_device_and_prints_a_table_that_fits(cli, device, has_gpu):
    table = cli.run("--op", "gelu_and_mul", "--sizes", "4096,8192", "--dtype", "bf16", "--tokens", 1)
    assert re.search(r" 1x8192 +fused .*× \w+ +yes, strict", table)
    assert re.match(r"fused (is|and naive tie for) fastest|naive (is|and fused tie for) fastest", table)
    assert max(map(len, table.splitlines())) <= 100
    assert ("CPU timings" in table, "CPU timings" in cli.errors) == (not has_gpu, not has_gpu)


def test_long_labels_give_way_and_figures_do_not(cli, device):
    label = "a_label_that_is_far_too_long_for_the_page_"
    table = cli.run(*TINY, "--device", device, "--providers", f"{label}a=naive,{label}b=fused")
    assert re.search(r"…\w+_b .* [\d.–]+× \w+ +yes, strict", table)
    assert max(map(len, table.splitlines())) <= 100


def test_the_ci_preset_is_right_and_has_every_op(cli, device):
    rows = cli.assert_all_right("--preset", "ci", "--require-all", "--iters", 6)
    listed = {line.split()[0] for line in cli.run("list", "ops").splitlines() if " fwd" in line}
    assert {row["op"] for row in rows} == {name for name in listed if not name.startswith("linear_")}


def test_the_summary_follows_from_the_rows(cli, device):
    results = cli.results("--op", "silu", "--sizes", "1x64,4x512", "--budget", 2)
    fused, naive = results["results"][0::2], results["results"][1::2]
    fused_us, naive_us = (sum(row["latency_us"]["median"] for row in rows) for rows in (fused, naive))
    product = fused[0]["speedup"]["value"] * fused[1]["speedup"]["value"]
    assert results["summary"][0]["total_time_speedup"] == pytest.approx(naive_us / fused_us, rel=1e-4)
    assert results["summary"][0]["geomean_speedup"] ** 2 == pytest.approx(product, rel=1e-4)


def test_absent_rows_fail_only_when_required_or_alone(cli):
    assert cli.rows(*TINY, "--providers", "fused,rowwise")["rowwise"]["status"] == "unsupported"
    cli.results(*TINY, "--providers", "fused,rowwise", "--require-all", status=1)
    assert cli.results(*TINY, "--providers", "rowwise", status=1)["summary"] == []


def test_check_names_the_worst_input(cli, device):
    def note(*flags):
        case = (*TINY[:4], "--providers", "naive", "--device", device, "-o", "checked.json")
        text = words(cli.run("check", *case, *flags))
        return text, json.loads(cli.read("checked.json"))["results"][0]["accuracy"]["worst"]

    text, worst = note()
    assert "/2x64" not in worst["hard_case"]
    assert re.search(rf"naive: worst on the hard case {re.escape(worst['hard_case'])}: out\[.*gate = ", text)
    text, worst = note("--check", "given")
    assert "hard_case" not in worst
    assert "naive: worst at 2x64: out[" in text


def test_one_case_is_not_plural(cli):
    assert re.search(r"^1 case, 1 row\b", cli.run(*TINY, "--providers", "fused", "--dry-run"), re.M)


def test_the_list_of_providers_says_which_have_no_backward(cli):
    entries = re.split(r"\n(?=\S)", cli.run("list", "providers"))
    assert {entry.split()[0] for entry in entries if "forward only" in words(entry)} == {
        *("fused_keep", "fused_discard", "fused_then_quantize"),
        *("flashinfer", "flashinfer_pdl", "vllm", "sglang", "sglang_pdl"),
    }
