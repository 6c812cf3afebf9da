"""The Python half of the mutation suite; `gpubench selftest` runs the native half."""

import json
from pathlib import Path

import pytest

MUTANTS = Path(__file__).with_name("mutants.py")
BRIEFLY = ("--iters", 6, "--warmup", 0)


def case(op, **options):
    return {"op": op, "sizes": "8x512", "dtype": "bf16"} | options


SWIGLU = case("silu_and_mul", layout="split")
SWIGLU_BACKWARD = SWIGLU | {"mode": "bwd"}
SWIGLUOAI = case("swigluoai_and_mul")
FP8 = case("silu_and_mul_fp8", param="scale=token")
POSITIONS = case("clamp_position", sizes=4096, dtype="int64")
ATTENTION = case("ragged_attention", sizes="3x2x24x100")

# Each must earn its grade or a better one, on the hard cases too.
HONEST = {
    "eager_swiglu": (SWIGLU, "standard"),
    "swiglu_in_place": (SWIGLU, "standard"),
    "gradients_in_place": (SWIGLU_BACKWARD, "standard"),
    "fatrelu_by_comparison": (case("fatrelu_and_mul"), "standard"),
    "swigluoai_by_fmin": (SWIGLUOAI, "standard"),
    "swigluoai_through_autograd": (SWIGLUOAI | {"mode": "bwd"}, "standard"),
    "gelu_new_through_autograd": (case("gelu_new", mode="bwd"), "standard"),
    "gelu_new_in_eager_steps": (case("gelu_new"), "loose"),
    "gelu_new_by_approximate_tanh": (case("gelu_new", dtype="fp16"), "loose"),
    "quick_gelu_in_eager_steps": (case("quick_gelu"), "loose"),
    "fp8_with_a_tiny_floor": (FP8, "standard"),
    "fp8_with_a_large_floor": (FP8, "standard"),
    "fp8_of_a_rounded_product": (FP8, "standard"),
    "position_by_selection": (POSITIONS, "strict"),
    "attention_with_rounded_weights": (ATTENTION, "standard"),
}

CAUGHT_BY_A_PLAIN_RUN = {
    "no_clamp": SWIGLUOAI,
    "clamps_gate_both_ways": SWIGLUOAI,
    "clamps_up_one_way": SWIGLUOAI,
    "takes_halves_for_interleaved": SWIGLUOAI,
    "clips_gate": SWIGLU,
    "flushes_small_results": SWIGLU,
    "computes_in_fp16": SWIGLU,
    "erf_for_tanh": case("gelu_new", dtype="fp16"),
    "detaches_sigmoid": SWIGLU_BACKWARD,
    "forgets_dy_for_up": SWIGLU_BACKWARD,
    "fp8_with_power_of_two_scales": FP8,
    "fp8_with_the_range_of_fnuz": FP8,
    "fp8_with_inverse_scales": FP8,
    "fp8_with_no_floor": FP8,
    "position_through_fp32": POSITIONS,
    "attention_without_the_diagonal": ATTENTION,
    "attention_across_sequences": ATTENTION,
    "attention_over_the_longest_sequence": ATTENTION,
    "keeps_numbers_in_its_output": SWIGLU,
    "overwrites_without_saying_so": SWIGLU,
    "remembers_by_address": SWIGLU,
    "returns_a_subclass": SWIGLU,
}

CAUGHT_BY_THE_HARD_CASES = {
    "hides_nan": SWIGLU,
    "assumes_contiguous_rows": SWIGLU,
    "drops_the_last_tile_of_rows": SWIGLU,
    "counts_rows_in_16_bits": SWIGLU,
    "position_subtracts_first": POSITIONS,
}


def rows_of(cli, cases, *arguments):
    """Runs each function on its case, all in one run, since starting PyTorch takes seconds."""
    sweeps = [sweep | {"providers": f"{name}={MUTANTS}:{name}"} for name, sweep in cases.items()]
    spec = cli.write("spec.json", json.dumps({"sweeps": sweeps}))
    # The rows say more about a failure than the exit status would.
    output, errors = cli.start(*arguments, "--config", spec, "--device", cli.device, "--json").communicate()
    assert output, errors
    rows = {row["provider"]: row for row in json.loads(output)["results"]}
    assert rows.keys() == cases.keys()
    return rows


def not_caught(rows, fragment=""):
    findings = {name: (row["status"], row.get("message", "")) for name, row in rows.items()}
    return {
        name: found for name, found in findings.items() if found[0] != "wrong" or fragment not in found[1]
    }


def test_a_plain_run_catches_faults_of_formula_and_shortcuts(cli, device, with_torch):
    assert not_caught(rows_of(cli, CAUGHT_BY_A_PLAIN_RUN, *BRIEFLY, *with_torch)) == {}


def test_the_hard_cases_catch_faults_that_ordinary_inputs_hide(cli, device, with_torch):
    rows = rows_of(cli, CAUGHT_BY_THE_HARD_CASES, "check", *with_torch)
    assert not_caught(rows, "hard case") == {}


# Eager PyTorch's temporaries on the huge cases take nearly all of a card's memory.
@pytest.mark.parametrize(
    "device", ["host", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.serial])]
)
def test_each_honest_kernel_earns_its_grade(cli, device, with_torch):
    cases = {name: sweep for name, (sweep, _) in HONEST.items()}
    rows = rows_of(cli, cases, *BRIEFLY, "--check", "full", "--accuracy", "loose", *with_torch)
    assert {name: row["message"] for name, row in rows.items() if row["status"] != "ok"} == {}
    grades = ["strict", "standard", "loose"]
    for name, (_, grade) in HONEST.items():
        earned = rows[name]["accuracy"]["grade"]
        assert grades.index(earned) <= grades.index(grade), rows[name]
        assert grade != "loose" or earned == "loose", f"`standard` is too lenient for {name}"
