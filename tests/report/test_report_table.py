"""The terminal's tables and the help can be read with no manual."""

import re

import pytest

from program import ROOT, STORED
from saved_runs import MLP, failed, in_context, report, saved, timed, words


def widest(text):
    return max(map(len, text.splitlines()))


def heading_words(text):
    """The words between a table's title and its first row."""
    return re.search(r"fwd bf16\n(.*?)\n *\d+x\d+", text, re.S)[1].split()


@pytest.mark.parametrize(
    "path", [STORED, *sorted(ROOT.glob("docs/data/*.json*"))], ids=lambda path: path.name
)
def test_stored_runs_fit_100_columns_with_nothing_cut(cli, path):
    text = cli.run("report", path)
    assert widest(text) <= 100
    assert "…" not in text


@pytest.mark.parametrize("settings", [{}, MLP], ids=["alone", "in a context"])
def test_the_widest_rows_fit_and_no_heading_is_cut(cli, settings):
    rows = [timed(name, 12345, spread=0.4, tokens=1048576) for name in ("naive", "x" * 70 + "_end")]
    text = report(cli, [in_context(row) if settings else row for row in rows], **settings)
    assert widest(text) <= 100
    assert re.search(r"…x+_end +7407–17283 ", text)
    assert {"provider", "speedup", "vs", "naive", "right?"} <= set(heading_words(text))
    assert not any("…" in word for word in heading_words(text))


def test_columns_that_were_asked_for_stay(cli):
    rows = [timed(name, 12345, spread=0.4) for name in ("naive", "x" * 70)]
    assert "GB/s" not in heading_words(report(cli, rows))
    asked = report(cli, rows, "table", "--metrics", "latency,gbps,limit,speedup,accuracy")
    assert {"GB/s", "p20–p80", "ULP"} <= set(heading_words(asked))


def test_a_provider_with_wrong_values_in_many_cases_has_three_messages_and_a_count(cli):
    def wrong(provider, tokens, failure="values"):
        return failed(provider, tokens=tokens) | {"failure": failure, "message": f"{provider}'s {tokens}."}

    rows = [*(wrong("a", tokens) for tokens in range(1, 8)), wrong("a", 8, "bounds"), wrong("b", 8)]
    text = words(report(cli, rows))
    assert re.findall(r"wrong: (\w)'s (\d)", text) == [*(("a", n) for n in "1238"), ("b", "8")]
    assert "a at 4x14336 and 3 more: wrong values too" in text


def test_a_long_id_wraps_and_loses_nothing(cli):
    rows = [timed("fused", 4, op="an_op_with_a_name_that_is_quite_long")]
    text = cli.run("compare", saved(cli, rows, "old.json"), saved(cli, rows, "new.json"))
    assert widest(text) <= 100
    assert re.search(r"^an_op_with_a_name_that_is_quite_long/.* unchanged .*\n.*16x14336/fused$", text, re.M)


def test_an_uncertain_figure_is_a_range_and_a_certain_one_is_not(cli):
    rows = [
        timed("naive", 10),
        timed("noisy", 2, spread=0.5),
        timed("twin", 10),
        timed("near", 10, spread=0.02),
    ]
    text = words(report(cli, rows))
    assert " naive 10.00 100 20.0% baseline yes, strict " in text
    assert " noisy 1.0–3.0 333–1000 67–200% 3.3–10.0× faster " in text
    assert " twin 10.00 100 20.0% 1.000× tie " in text
    assert " near 10.00 100 20.0% 0.98–1.02× unclear " in text
    assert "±" not in text


def test_a_slower_row_is_a_fraction_as_fast(cli):
    assert " 0.80× as fast " in report(cli, [timed("naive", 8), timed("mine", 10)])


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_a_huge_error_of_a_right_row_is_explained(cli, form):
    row = timed("naive", 8)
    worst = row["accuracy"]["worst"] | {"expected": -3e-9, "got": 0}
    huge = row | {"accuracy": row["accuracy"] | {"grade": "standard", "max_ulp": 25000, "worst": worst}}
    text = words(report(cli, [huge], form))
    assert "2.5e+04 ULP is an absolute error of 3e-09, where -3e-09 is expected" in text
    assert "the standard grade allows" in text
    assert "absolute error" not in report(cli, [row], form)


def test_the_worst_element_of_a_case_with_no_shape_names_none(cli):
    row = timed("naive", 8) | {"shape": []}
    assert "\nnaive: worst: out[" in report(cli, [row], timed=False)


def test_the_totals_are_ranges_when_uncertain_and_count_failures(cli):
    rows = [timed("naive", 8, tokens=tokens) for tokens in (1, 2, 3)]
    rows += [timed("mine", 2, spread=0.2, tokens=tokens) for tokens in (1, 2)] + [failed("mine", tokens=3)]
    assert "failed cases silu_and_mul fwd bf16 mine 2 3.5–4.7× 3.5–4.7× 1 " in words(report(cli, rows))


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_the_legend_explains_each_heading_once(cli, form):
    legend = cli.run("report", STORED, "--format", form).partition("Legend")[2]
    for heading in (
        "time µs",
        "% of limit",
        "speedup vs naive",
        "right?",
        "error ULP",
        "on average",
        "in total time",
    ):
        assert legend.count(f"{heading}: ") == 1


def test_the_legend_is_short_and_has_only_what_is_shown(cli):
    assert len(cli.run("report", STORED).partition("Legend\n")[2].splitlines()) <= 9
    legend = cli.run("report", STORED, "--metrics", "speedup").partition("Legend")[2]
    assert ("speedup vs" in legend, "ULP" in legend) == (True, False)


def flag_groups(text):
    return {
        title: re.findall(r"^  (?:-\w,)?--([\w-]+)", body, re.M)
        for title, body in re.findall(r"^(\S.*)\n((?:  .*\n)+)", text, re.M)
    }


@pytest.mark.parametrize("command", ["compare", "history"])
def test_a_gate_s_help_parts_its_rules_from_its_output(cli, command):
    groups = flag_groups(cli.run(command, "--help"))
    assert {"threshold", "allow"} <= set(groups["What fails the gate"])
    assert groups["Output"] == ["format", "json", "output"]
    assert groups["Other flags"] == ["help"]


@pytest.mark.parametrize("command", ["run", "check"])
def test_help_puts_every_flag_in_a_group(cli, command):
    text = cli.run(command, "--help")
    groups = flag_groups(text)
    assert groups["What to run"][:2] == ["op", "providers"]
    assert "rtol" in groups["Is it right?"]
    assert groups["Other flags"] == ["help"]
    assert ("How it is timed" in groups) == (command == "run")
    assert widest(text) <= 100


def test_the_help_says_that_explaining_needs_a_gpu(cli):
    assert "needs a GPU" in words(
        re.search(r"^  --explain(.*?)^  --", cli.run("run", "--help"), re.M | re.S)[1]
    )


def test_a_warning_that_providers_share_is_given_once(cli):
    rows = [timed(name, 4) | {"warnings": ["the card was hot"]} for name in ("fused", "naive")]
    text = report(cli, [*rows, timed("torch", 5) | {"warnings": ["it waits"]}])
    assert (
        "\nfused, naive at 16x14336: warning: the card was hot\ntorch at 16x14336: warning: it waits\n"
        in text
    )
