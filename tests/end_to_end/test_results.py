import csv
import io
import json
import re
import shutil
import subprocess
import unittest
from xml.etree import ElementTree

from harness import PYTHON, ROOT, TINY, CommandTest, has_module, strict_json

STORED = ROOT / "tests/data/results-v1.json"
HOSTILE = '=1+1<script>alert("x")</script>|*[a](b)@c'


def stored():
    return json.loads(STORED.read_text())


def slowed(results, factor, rows=slice(1), limit=1):
    for row in [row for row in results["results"] if "latency_us" in row][rows]:
        row["latency_us"] = {key: time * factor for key, time in row["latency_us"].items()}
        row["limit_us"] *= limit
    return results


class Gate(CommandTest):
    def compare(self, new, *flags, status, olds=None):
        names = [
            self.write(f"{i}.json", json.dumps(run)) for i, run in enumerate([*(olds or [stored()]), new])
        ]
        rows = strict_json(self.gpubench("compare", *names, "--json", *flags, status=status))["rows"]
        return next((row for row in rows if row["outcome"] != "not_compared"), None)

    def changed(self, **fields):
        results = stored()
        results["results"][0] |= fields
        return results

    def test_slower_fails_and_faster_passes(self):
        row = self.compare(slowed(stored(), 1.1, slice(2, 3)), status=4)
        self.assertEqual(
            (row["outcome"], round(row["change_pct"]), row["ci_low_pct"] > 5), ("slower", 10, True)
        )
        self.assertEqual(self.compare(slowed(stored(), 0.5), status=0)["outcome"], "faster")
        self.compare(slowed(stored(), 1.04), status=0)
        self.compare(slowed(stored(), 1.1), "--threshold", "15%", status=0)

    def test_a_row_that_broke_or_lost_its_grade_fails(self):
        for status in ("wrong", "error", "timeout"):
            self.assertEqual(self.compare(self.changed(status=status), status=4)["outcome"], "broken")
        accuracy = stored()["results"][0]["accuracy"] | {"grade": "standard"}
        self.assertEqual(self.compare(self.changed(accuracy=accuracy), status=4)["outcome"], "less_accurate")

    def test_what_cannot_be_judged_names_the_flag_that_allows_it(self):
        old = stored()
        time = old["results"][0]["latency_us"]
        busy = slowed(
            self.changed(device_state=old["results"][0]["device_state"] | {"other_processes": 1}), 2
        )
        for cause, new in (
            ("missing", old | {"results": old["results"][1:]}),
            ("missing", self.changed(status="skipped")),
            ("noisy", self.changed(latency_us=time | {"ci_high": time["ci_high"] * 2}, samples_us=[1])),
            ("noisy", busy),
            ("noisy", slowed(stored(), 2, slice(None), limit=2)),
            ("incomplete", old | {"complete": False}),
            ("device", old | {"device": {"kind": "cuda", "name": "another"}}),
            ("timer", old | {"settings": old["settings"] | {"timer": "events"}}),
            ("cache", old | {"settings": old["settings"] | {"cache": "warm"}}),
        ):
            self.compare(new, status=5)
            self.assertIn(f"--allow {cause}", self.errors)
            self.compare(new, "--allow", cause, status=0)

    def test_several_old_runs_give_the_noise(self):
        olds = [slowed(stored(), factor, slice(None)) for factor in (0.98, 1, 1.02)]
        self.compare(slowed(stored(), 1.08), "--allow", "noisy", olds=olds, status=0)
        self.compare(slowed(stored(), 1.3), olds=olds, status=4)

    def test_shares_of_the_limit_forgive_a_slower_card(self):
        self.compare(slowed(stored(), 1.2, slice(None), limit=1.2), "--normalize", "limit", status=0)
        self.compare(slowed(stored(), 1.2), "--normalize", "limit", status=4)


class SavedFiles(CommandTest):
    def test_version_1_opens_whole(self):
        def assert_holds(new, old):
            if isinstance(old, dict):
                for key in old:
                    assert_holds(new[key], old[key])
            elif isinstance(old, list):
                for pair in zip(new, old, strict=True):
                    assert_holds(*pair)
            else:
                self.assertAlmostEqual(new, old, delta=abs(old) * 1e-4 if isinstance(old, float) else None)

        assert_holds(strict_json(self.gpubench("report", STORED, "--json")), stored())

    def test_results_read_the_same_however_they_were_saved(self):
        for encoding in ("utf-8-sig", "utf-16"):
            name = self.write(
                "saved.json",
                json.dumps(stored(), indent=1, sort_keys=True).replace("\n", "\r\n").encode(encoding),
            )
            self.assertEqual(self.gpubench("report", name), self.gpubench("report", STORED))

    def test_a_damaged_file_gets_its_place_and_cause(self):
        text = STORED.read_text()
        for damaged, fragment in (
            (text[: len(text) // 2], "not valid JSON"),
            (
                text.replace('"schema_version": 1', '"schema_version": 2'),
                "bad.json:2: schema_version: version 2 is newer",
            ),
            (
                re.sub(r'"median":[\d.]+', '"median":"fast"', text),
                'results[0].latency_us.median: expected a number, found "fast"',
            ),
        ):
            self.assert_refused(("report", self.write("bad.json", damaged)), "bad.json:", fragment)
        self.assert_refused(("report", "bad.json", "-o", "bad.json"), "also an input")

    def test_shards_merge_into_the_sweep(self):
        sweep = ("--op", "silu", "--sizes", "1..16", "--tokens", 1, "--iters", 6, "--device", "host")
        for part in (1, 2, 3):
            self.gpubench(*sweep, "--shard", f"{part}/3", "-o", f"{part}.json")
        merged = strict_json(self.gpubench("merge", "3.json", "1.json", "2.json"))
        self.assertEqual(
            [row["id"] for row in merged["results"]],
            [row["id"] for row in self.results(*sweep[:-2])["results"]],
        )
        self.assertFalse(strict_json(self.gpubench("merge", "1.json", "3.json", status=1))["complete"])
        self.assertIn("missing shards: 2/3", self.errors)
        self.assert_refused(("merge", "1.json", "2.json", "1.json"), "shard 1/3 is doubled")


class Exports(CommandTest):
    def export(self, form, path=STORED):
        return self.gpubench("report", path, "--format", form)

    def test_dashboards_get_timed_rows_under_names_with_the_device(self):
        results = stored()
        timed = [row for row in results["results"] if row["status"] == "ok"]
        name, median = (
            f"{results['device']['name']}/graph/cold/{timed[0]['id']}",
            timed[0]["latency_us"]["median"],
        )
        github, bencher, gbench, pytorch = (
            strict_json(self.export(form)) for form in ("github", "bencher", "gbench", "pytorch")
        )
        self.assertEqual({len(github), len(bencher), len(pytorch)}, {len(timed)})
        self.assertEqual((github[0]["name"], github[0]["value"]), (name, median))
        self.assertAlmostEqual(bencher[name]["latency"]["value"], 1000 * median)
        self.assertGreaterEqual(sum(row["name"] == name for row in gbench["benchmarks"]), 9)
        self.assertEqual({type(value) for value in pytorch[0]["benchmark"]["extra_info"].values()}, {str})
        suite = ElementTree.fromstring(self.export("junit"))[0]
        self.assertEqual(
            (len(suite.findall("testcase")), len(suite.findall("testcase/failure"))),
            (len(results["results"]), int(suite.get("failures"))),
        )

    def test_labels_and_tags_stay_text(self):
        self.environment["GITHUB_SHA"] = "abc123"
        results = self.results(*TINY, "--tag", f"note={HOSTILE}")
        self.assertEqual((results["tags"], results["ci_commit"]), ({"note": HOSTILE}, "abc123"))
        results["results"][0] |= {"provider": HOSTILE, "id": f"case/{HOSTILE}"}
        path = self.write("hostile.json", json.dumps(results))
        self.assertNotIn("<script>alert", self.export("html", path))
        self.assertNotRegex(self.export("markdown", path), r"<script|[^\\]\[a|@c")
        self.assertEqual(
            next(csv.DictReader(io.StringIO(self.export("csv", path))))["provider"], "'" + HOSTILE
        )
        self.assertEqual(
            ElementTree.fromstring(self.export("junit", path)).find(".//testcase").get("name"),
            f"case/{HOSTILE}",
        )


@unittest.skipUnless(has_module("jsonschema"), "it needs jsonschema in GPUBENCH_TEST_PYTHON")
class Schemas(CommandTest):
    def assert_valid(self, schema, text):
        code = "import jsonschema, sys; from json import load\n"
        code += "jsonschema.validate(load(sys.stdin), load(open(sys.argv[1])))"
        done = subprocess.run(
            [PYTHON, "-c", code, ROOT / f"schemas/{schema}.schema.json"],
            input=text,
            text=True,
            capture_output=True,
        )
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_results_and_presets_follow_their_schemas(self):
        self.assert_valid("results", STORED.read_text())
        self.assert_valid(
            "results", self.gpubench(*TINY, "--providers", "fused,rowwise", "--shard", "1/1", "--json")
        )
        for path in (ROOT / "bench_configs").glob("*.json"):
            self.assert_valid("spec", re.sub(r"//.*", "", path.read_text()))

    def test_the_spec_schema_has_every_flag(self):
        schema = json.loads((ROOT / "schemas/spec.schema.json").read_text())
        keys = {*schema["properties"], *schema["$defs"]["sweep"]["properties"]} - {
            "$schema",
            "sweeps",
            "description",
        }
        self.assertEqual(
            keys,
            set(re.findall(r"^  (?:-\w,)?--([\w-]+)", self.gpubench("run", "--help"), re.M))
            - {"help", "config"},
        )


@unittest.skipUnless(shutil.which("chromium"), "it needs Chromium")
class Browser(CommandTest):
    def test_the_report_draws_offline_and_sorts(self):
        html = self.gpubench("report", STORED, "--format", "html")
        self.assertNotRegex(html, r"(src|href)=|url\(")
        probe = """<script>
            const table = document.querySelectorAll(".sortable")[1];
            table.rows[0].cells[3].click();
            table.rows[0].cells[3].click();
            const width = document.querySelector(".chart polyline").getBoundingClientRect().width;
            document.title = `probe ${table.rows[1].cells[3].dataset.order} ${width > 100}`;
        </script>"""
        page = self.folder / self.write("report.html", html + probe)
        command = [
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            f"--user-data-dir={self.folder}",
            "--dump-dom",
            page.as_uri(),
        ]
        slowest = max(row["latency_us"]["median"] for row in stored()["results"] if "latency_us" in row)
        self.assertIn(
            f"probe {slowest:g} true",
            subprocess.run(command, capture_output=True, text=True, timeout=120).stdout,
        )
