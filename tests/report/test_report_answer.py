"""A report starts with which provider is fastest, by how much, and whether it is right."""

import html
import re

import pytest

from saved_runs import failed, report, timed, words

ANSWERS = {
    "a clear lead": (
        [timed("naive", 9), timed("fused", 3)],
        "fused is fastest: 3.00× as fast as naive. Both providers are right.",
    ),
    "the lead is over the next, not over the baseline": (
        [timed("naive", 9), timed("mine", 2), timed("fused", 3)],
        "mine is fastest: 1.50× as fast as fused, the next. All 3 providers are right.",
    ),
    "fusing gains": (
        [timed("separate", 9), timed("fused", 3)],
        "Fuse. fused is fastest: 3.00× as fast as separate.",
    ),
    "fusing loses": ([timed("separate", 2), timed("fused", 3)], "Do not fuse. separate is fastest"),
    "fusing ties": ([timed("separate", 3), timed("fused", 3)], "Fusing makes no clear difference."),
    "fusing gains at some sizes": (
        [
            timed("separate", 8),
            timed("fused", 1),
            timed("separate", 1, tokens=7),
            timed("fused", 2, tokens=7),
        ],
        "Fuse in 1 of 2 cases, but not in 1, at 7 tokens.",
    ),
    "the baseline leads": (
        [timed("naive", 2), timed("fused", 3)],
        "naive is fastest: 1.50× as fast as fused.",
    ),
    "an uncertain lead": (
        [timed("naive", 9), timed("fused", 3, spread=0.2)],
        "fused is fastest: 2.5–3.7× as fast as naive.",
    ),
    "a tie": (
        [timed("naive", 9), timed("mine", 3.003), timed("fused", 3)],
        "fused and mine tie for fastest. All 3 providers are right.",
    ),
    "a lead within the noise": (
        [timed("naive", 3.3), timed("fused", 3, spread=0.2)],
        "fused and naive tie for fastest. Both providers are right. fused is 0.92–1.37× as fast as "
        "naive, which",
    ),
    "too few samples": (
        [timed("naive", 9, samples=3), timed("fused", 3, samples=3)],
        "There are too few samples to name the fastest. Both providers are right. It takes --iters 6",
    ),
    "a lead that does not hold everywhere": (
        [timed("naive", 8), timed("fused", 1), timed("naive", 1, tokens=1), timed("fused", 2, tokens=1)],
        "fused is fastest: 2.00× as fast as naive. Both providers are right. The speedup is the geometric "
        "mean of 2 cases. Another provider beats fused in 1 of the 2 cases.",
    ),
    "only shared cases count": (
        [
            timed("naive", 80),
            timed("fused", 40),
            timed("naive", 1, tokens=1),
            failed("fused", "skipped", tokens=1),
        ],
        "fused is fastest where it ran: 2.00× as fast as naive. Both providers are right. The speedup is the "
        "geometric mean of the cases that both ran, 1 of 2.",
    ),
    "a circle": (
        [
            timed(name, time, tokens=tokens)
            for tokens, pair in enumerate(["ab", "bc", "ca"], 1)
            for name, time in zip(pair, (1, 2), strict=True)
        ],
        "No provider beats all the others. All 3 providers are right. Each pair is compared on the cases "
        "that both ran.",
    ),
    "one provider": (
        [timed("naive", 9), failed("liger", "unsupported")],
        "naive is right. liger did not run.",
    ),
    "a crash": ([timed("naive", 9), failed("mine", "timeout")], "mine FAILED to run. naive is right."),
    "nothing right": ([failed("a"), failed("b")], "a and b are WRONG. NVIDIA"),
    "many names": ([failed(name) for name in "abcdef"], "a, b, c and 3 more are WRONG."),
    "no rows": ([], "No provider ran."),
}


@pytest.mark.parametrize(("rows", "answer"), ANSWERS.values(), ids=ANSWERS)
def test_the_answer_comes_first(cli, rows, answer):
    assert words(report(cli, rows))[: len(answer)] == answer


def test_every_page_has_the_same_headline(cli):
    rows, answer = ANSWERS["a clear lead"]
    assert report(cli, rows, "markdown").startswith(f"## {answer}\n")
    assert html.unescape(re.search("<body><h1>(.*?)</h1>", report(cli, rows, "html"))[1]) == answer


@pytest.mark.parametrize("where", [{"tokens": 1}, {"dtype": "fp16"}], ids=str)
@pytest.mark.parametrize("status", ["wrong", "error"])
def test_a_provider_that_fails_one_case_is_never_called_fastest(cli, where, status):
    rows = [timed("naive", 9), timed("fused", 3), timed("mine", 1)]
    rows += [timed("naive", 9, **where), timed("fused", 3, **where), failed("mine", status, **where)]
    text = words(report(cli, rows))
    assert text.startswith("fused is fastest of the right ones: 3.00× as fast as naive. mine ")
    assert "Not ranked, for failing: mine (1 of 2 cases)." in text
    assert "mine is fastest" not in text


def test_each_of_several_tables_has_its_own_answer(cli):
    rows = [timed("naive", 8), timed("fused", 1), timed("naive", 1, op="gelu"), timed("fused", 2, op="gelu")]
    text = words(report(cli, rows))
    assert "silu_and_mul fwd bf16 fused is fastest: 8.00× as fast" in text
    assert "gelu fwd bf16 naive is fastest: 2.00× as fast" in text


def test_a_check_answers_only_whether_they_are_right(cli):
    text = cli.run("check", "--op", "silu", "--sizes", "1x8", "--device", "host")
    assert text.startswith("Both providers are right.\n")
