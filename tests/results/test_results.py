import csv
import html
import io
import json
import re
from xml.etree import ElementTree

import pytest

from program import ROOT, STORED, TINY, strict_json

HOSTILE = '=1+1<script>alert("x")</script>|*[a](b)@c'


def stored():
    return json.loads(STORED.read_text())


def slowed(results, factor, rows=slice(1), limit=1):
    for row in [row for row in results["results"] if "latency_us" in row][rows]:
        row["latency_us"] = {key: time * factor for key, time in row["latency_us"].items()}
        row["limit_us"] *= limit
    return results


def with_first_row(**fields):
    results = stored()
    results["results"][0] |= fields
    return results


OLD = stored()
FIRST = OLD["results"][0]

# The regression gate


def compare(cli, new, *flags, status, olds=(OLD,)):
    """Returns the first row that was compared, which is a regression if there is one."""
    names = [cli.write(f"{index}.json", json.dumps(run)) for index, run in enumerate([*olds, new])]
    flags += ("--allow", "failing")  # The stored run has two wrong rows.
    rows = cli.json("compare", *names, *flags, status=status)["rows"]
    return next((row for row in rows if row["outcome"] != "not_compared"), None)


def test_a_slower_row_fails_and_is_listed_first(cli):
    row = compare(cli, slowed(stored(), 1.1, slice(2, 3)), status=4)
    assert (row["outcome"], round(row["change_pct"])) == ("slower", 10)
    assert row["ci_low_pct"] > 5


def test_a_faster_row_passes(cli):
    assert compare(cli, slowed(stored(), 0.5), status=0)["outcome"] == "faster"


@pytest.mark.parametrize(("factor", "flags"), [(1.04, ()), (1.1, ("--threshold", "15%"))])
def test_a_slowdown_within_the_threshold_passes(cli, factor, flags):
    assert compare(cli, slowed(stored(), factor), *flags, status=0)["outcome"] == "unchanged"


@pytest.mark.parametrize("status", ["wrong", "error", "timeout"])
def test_a_row_that_broke_fails(cli, status):
    assert compare(cli, with_first_row(status=status), status=4)["outcome"] == "broken"


def test_a_row_that_lost_its_grade_fails(cli):
    new = with_first_row(accuracy=FIRST["accuracy"] | {"grade": "standard"})
    assert compare(cli, new, status=4)["outcome"] == "less_accurate"


WIDE_INTERVAL = FIRST["latency_us"] | {"ci_high": FIRST["latency_us"]["ci_high"] * 2}
SHARED_CARD = FIRST["device_state"] | {"other_processes": 1}
OBSTACLES = {
    "absent row": ("missing", OLD | {"results": OLD["results"][1:]}),
    "skipped row": ("missing", with_first_row(status="skipped")),
    "wide interval": ("noisy", with_first_row(latency_us=WIDE_INTERVAL, samples_us=[1])),
    "other process": ("noisy", slowed(with_first_row(device_state=SHARED_CARD), 2)),
    "slower limit": ("noisy", slowed(stored(), 2, slice(None), limit=2)),
    "interrupted": ("incomplete", OLD | {"complete": False}),
    "other device": ("device", OLD | {"device": {"kind": "cuda", "name": "another"}}),
    "other timer": ("timer", OLD | {"settings": OLD["settings"] | {"timer": "events"}}),
    "other cache": ("cache", OLD | {"settings": OLD["settings"] | {"cache": "warm"}}),
    "other context": ("context", OLD | {"settings": OLD["settings"] | {"context": "mlp", "hidden": 4096}}),
}


@pytest.mark.parametrize(("cause", "new"), OBSTACLES.values(), ids=OBSTACLES)
def test_what_cannot_be_judged_names_the_flag_that_allows_it(cli, cause, new):
    compare(cli, new, status=5)
    assert f"--allow {cause}" in cli.errors
    slower = new["results"][0]["latency_us"]["median"] == 2 * FIRST["latency_us"]["median"]
    compare(cli, new, "--allow", cause, status=4 if slower else 0)


def test_several_old_runs_give_the_noise(cli):
    olds = [slowed(stored(), factor, slice(None)) for factor in (0.98, 1, 1.02)]
    compare(cli, slowed(stored(), 1.08), status=4)
    compare(cli, slowed(stored(), 1.08), "--allow", "noisy", olds=olds, status=0)
    assert compare(cli, slowed(stored(), 1.3), olds=olds, status=4)["id"] == FIRST["id"]


def test_shares_of_the_limit_forgive_a_slower_card(cli):
    slower_card = slowed(stored(), 1.2, slice(None), limit=1.2)
    assert compare(cli, slower_card, "--normalize", "limit", status=0)["outcome"] == "unchanged"
    assert compare(cli, slowed(stored(), 1.2), "--normalize", "limit", status=4)["id"] == FIRST["id"]


# Saved files


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_read_the_same_however_they_were_saved(cli, encoding):
    text = json.dumps(OLD, indent=1, sort_keys=True).replace("\n", "\r\n")
    assert cli.run("report", cli.write("saved.json", text.encode(encoding))) == cli.run("report", STORED)


DAMAGES = {
    "not valid JSON": lambda text: text[: len(text) // 2],
    "bad.json:2: schema_version: version 2 is newer": lambda text: text.replace(
        '_version": 1', '_version": 2'
    ),
    'results[0].latency_us.median: expected a number, found "fast"': lambda text: re.sub(
        r'"median":[\d.]+', '"median":"fast"', text
    ),
}


@pytest.mark.parametrize("fragment", DAMAGES)
def test_a_damaged_file_gets_its_place_and_cause(cli, fragment):
    message = cli.refusal("report", cli.write("bad.json", DAMAGES[fragment](STORED.read_text())))
    assert "bad.json:" in message
    assert fragment in message


@pytest.mark.parametrize(
    ("old", "new", "fragment"),
    [
        ('"provider":"naive"', '"provider:"naive"', "bad.json:12: not valid JSON"),
        ('"provider":"naive"', '"provider":7', "bad.json:12: results[1].provider: expected a string"),
        ('"results": [', '"results": [,', "bad.json:10: not valid JSON"),
        ('"summary": [', '"summary" [', "bad.json:28: not valid JSON"),
        ('"summary": [', '"results": [', "results: it is given twice"),
    ],
)
def test_a_fault_in_or_after_the_rows_gets_its_line(cli, old, new, fragment):
    assert fragment in cli.refusal("report", cli.write("bad.json", STORED.read_text().replace(old, new, 1)))


def test_an_input_is_not_overwritten(cli):
    name = cli.write("saved.json", json.dumps(OLD))
    assert "also an input" in cli.refusal("report", name, "-o", name)
    assert cli.read(name) == json.dumps(OLD)


def test_shards_merge_into_the_sweep(cli):
    sweep = ("--op", "silu", "--sizes", "1..16", "--tokens", 1, "--iters", 6)
    for part in (1, 2, 3):
        cli.results(*sweep, "--shard", f"{part}/3", "-o", f"{part}.json")
    merged = strict_json(cli.run("merge", "3.json", "1.json", "2.json"))
    assert merged["complete"]
    assert [row["id"] for row in merged["results"]] == [row["id"] for row in cli.results(*sweep)["results"]]
    assert not strict_json(cli.run("merge", "1.json", "3.json", status=1))["complete"]
    assert "missing shards: 2/3" in cli.errors
    assert "shard 1/3 is doubled" in cli.refusal("merge", "1.json", "2.json", "1.json")


# Exports


def export(cli, form, path=STORED):
    return cli.run("report", path, "--format", form)


def test_dashboards_get_timed_rows_under_names_with_the_device(cli):
    timed = [row for row in OLD["results"] if row["status"] == "ok"]
    name = f"{OLD['device']['name']}/graph/cold/{FIRST['id']}"
    median = FIRST["latency_us"]["median"]
    github, bencher, gbench, pytorch = (
        strict_json(export(cli, form)) for form in ("github", "bencher", "gbench", "pytorch")
    )
    assert len(github) == len(bencher) == len(pytorch) == len(timed)
    assert (github[0]["name"], github[0]["value"]) == (name, median)
    assert bencher[name]["latency"]["value"] == pytest.approx(1000 * median, abs=1e-7)
    assert sum(row["name"] == name for row in gbench["benchmarks"]) == len(FIRST["samples_us"])
    assert {type(value) for value in pytorch[0]["benchmark"]["extra_info"].values()} == {str}


def test_junit_has_a_case_for_each_row_and_a_failure_for_each_wrong_one(cli):
    suite = ElementTree.fromstring(export(cli, "junit"))[0]
    wrong = sum(row["status"] == "wrong" for row in OLD["results"])
    assert len(suite.findall("testcase")) == len(OLD["results"])
    assert len(suite.findall("testcase/failure")) == int(suite.get("failures")) == wrong


def test_labels_and_tags_stay_text(cli):
    cli.environment["GITHUB_SHA"] = "abc123"
    results = cli.results(*TINY, "--tag", f"note={HOSTILE}")
    assert (results["tags"], results["ci_commit"]) == ({"note": HOSTILE}, "abc123")
    results["results"][0] |= {"provider": HOSTILE, "id": f"case/{HOSTILE}"}
    path = cli.write("hostile.json", json.dumps(results))
    page, markdown = export(cli, "html", path), export(cli, "markdown", path)
    assert HOSTILE in html.unescape(page)
    assert "<script>alert" not in page
    assert "alert" in markdown
    assert not re.search(r"<script|[^\\]\[a|@c", markdown)
    assert next(csv.DictReader(io.StringIO(export(cli, "csv", path))))["provider"] == "'" + HOSTILE
    assert (
        ElementTree.fromstring(export(cli, "junit", path)).find(".//testcase").get("name")
        == f"case/{HOSTILE}"
    )


# Schemas


def schema(name):
    return json.loads((ROOT / f"schemas/{name}.schema.json").read_text())


@pytest.fixture
def jsonschema():
    return pytest.importorskip("jsonschema", reason="it needs jsonschema in GPUBENCH_TEST_PYTHON")


def test_results_follow_their_schema(cli, jsonschema):
    jsonschema.validate(OLD, schema("results"))
    jsonschema.validate(cli.json(*TINY, "--providers", "fused,rowwise", "--shard", "1/1"), schema("results"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(with_first_row(status="fine"), schema("results"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("bench_configs/*.json")), ids=lambda path: path.stem)
def test_a_preset_follows_the_spec_schema(jsonschema, path):
    jsonschema.validate(json.loads(re.sub(r"//.*", "", path.read_text())), schema("spec"))


def test_the_spec_schema_has_every_flag(cli):
    keys = {*schema("spec")["properties"], *schema("spec")["$defs"]["sweep"]["properties"]}
    flags = set(re.findall(r"^  (?:-\w,)?--([\w-]+)", cli.run("run", "--help"), re.M))
    assert keys - {"$schema", "sweeps", "description"} == flags - {"help", "config", "watch"}
