import json
import time

from harness import HAS_GPU, ROOT, TINY, CommandTest, strict_json


class Selection(CommandTest):
    def ids(self, *arguments):
        return [case["id"] for case in self.results(*arguments, "--dry-run")["cases"]]

    def test_sizes_are_written_in_many_ways_and_run_once(self):
        ids = self.ids(
            "--OP",
            "SwiGLU",
            "--sizes",
            "1k, 2^10,",
            "2^4..32,3X5",
            "--tokens",
            2,
            "--shape",
            "7,",
            9,
            "--dtype",
            "torch.half",
        )
        self.assertEqual(
            ids, [f"silu_and_mul/fwd/fp16/{s}" for s in ("2x1024", "2x16", "2x32", "3x5", "7x9")]
        )

    def test_flags_override_a_preset_and_op_filters_one_with_several(self):
        self.assertEqual(
            self.ids("--preset", "headline", "--op", "silu", "--shape", "1,2"), ["silu/fwd/bf16/1x2"]
        )
        ids = self.ids("--preset", "vllm", "--op", "fatrelu_and_mul")
        self.assertEqual((len(ids), ids[-1]), (51, "fatrelu_and_mul/fwd/bf16/524288x6144/threshold=0.5"))
        self.assert_refused(("--preset", "llm", "--op", "relu2"), "has no relu2")

    def test_every_preset_expands_and_is_listed(self):
        listed = self.gpubench("list", "presets")
        for path in (ROOT / "bench_configs").glob("*.json"):
            self.assertIn(path.stem, listed)
            self.assertTrue(self.ids("--preset", path.stem))

    def test_all_leaves_out_and_counts_what_an_op_lacks(self):
        self.assertNotIn("clamp", "".join(self.ids("--op", "all", "--mode", "bwd")))
        self.assertIn("left out 2 ", self.errors)

    def test_a_spec_reads_the_same_however_it_was_saved(self):
        text = '// by hand\n{"dtype": "fp16, fp32", "sweeps": [\n{"op": "gelu", "shape": [2, 8]},\n'
        text += '{"op": ["fatrelu-and-mul"], "sizes": "1x4", "param": {"threshold": [0, 0.5]}}]}'
        clean = self.ids("--config", self.write("spec.json", text))
        self.assertEqual(len(clean), 6)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
            self.assertEqual(
                self.ids("--config", self.write("spec.json", text.replace("\n", "\r\n").encode(encoding))),
                clean,
            )

    def test_a_model_config_gives_the_op_and_the_widths(self):
        for config, expected in (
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
        ):
            ids = self.ids("--model", self.write("config.json", json.dumps(config)), "--tp", 2, "--tokens", 1)
            self.assertEqual([name.replace("fwd/bf16/1x", "") for name in ids], expected)
            self.assertIn(" from ", self.errors)
        self.assert_refused(("--model", "config.json", "--tp", 3), "3 does not divide intermediate_size = 64")
        self.assert_refused(
            ("--model", self.write("config.json", '{"hidden_act": "silu"}')), "intermediate_size"
        )
        self.assert_refused(("--model", self.write("config.json", '{"n_inner": 8}')), "hidden_act", "--op")


class BadInput(CommandTest):
    def test_a_bad_flag_gets_one_line_and_touches_no_output(self):
        self.write("kept.json", "earlier")
        for arguments, fragment in (
            (("--op", "gelu_and_mull"), "did you mean 'gelu_and_mul'"),
            (("--op", "gelu", "--sizes", "0"), "--sizes: '0' is out of range"),
            (("--op", "gelu", "--sizes", "-4"), "--sizes: '-4' is not a size"),
            (("--op", "gelu", "--sizes", "2^40x2^40"), "2^48"),
            (("--op", "gelu", "--dtype", "int32"), "it has bf16, fp16, fp32"),
            (("--op", "clamp_position", "--mode", "bwd"), "it has fwd"),
            (("--op", "swigluoai_and_mul", "--param", "beta=1"), "it has alpha, limit"),
            (("--op", "swigluoai_and_mul", "--param", "limit=nan"), "--param limit: 'nan'"),
            (("--op", "gelu", "--providers", "fussed"), "did you mean 'fused'"),
            (("--op", "gelu", "--providers", "gone.cu"), "gone.cu: No such file"),
            (("--op", "gelu", "--providers", "a=fused,a=naive"), "label 'a'"),
            (("--op", "gelu", "--baseline", "rowwise"), "--baseline"),
            (("--op", "gelu", "--iters", "1.5"), "--iters: '1.5'"),
            (("--op", "gelu", "--size", "4"), "did you mean '--sizes'"),
            (("--op", "gelu", "-o", "out.xyz"), "names no format"),
            (("--op", "gelu", "--shard", "5/4"), "--shard"),
            (("--sizes", "4"), "--op is required"),
        ):
            self.assert_refused((*arguments, "-o", "kept.json"), fragment)
        self.assertEqual(
            [(path.name, path.read_text()) for path in self.folder.iterdir()], [("kept.json", "earlier")]
        )

    def test_a_bad_spec_gets_its_file_line_and_key(self):
        for text, fragment in (
            ('{"op": "gelu",\n"size": 4}', "spec.json:2: size: unknown key 'size'; did you mean 'sizes'"),
            (
                '{"sweeps": [\n{"op": "gelu"},\n{"op": "gelu", "sizes": [4, "x"]}]}',
                "spec.json:3: sweeps[1].sizes: 'x'",
            ),
            ('{"op": "gelu",\n"op": "silu"}', "spec.json:2: op is given twice"),
            ('{"sweeps": [{"op": "gelu", "cache": "warm"}]}', "whole run"),
            ('{"op": {"a": 1}}', "found an object"),
            ('{"op":\n"gel', "spec.json:2: not valid JSON"),
            ("", "empty"),
            ("[" * 50000 + "]" * 50000, "32 levels"),
            (" " * (1 << 20) + "{}", "1 MiB"),
        ):
            self.assert_refused(("--config", self.write("spec.json", text)), fragment)

    def test_too_many_cases_are_refused_before_they_are_made(self):
        many = ",".join(map(str, range(1, 5000)))
        start = time.monotonic()
        self.assert_refused(("--op", "all", "--sizes", many, "--tokens", many), "100000 cases")
        self.assertLess(time.monotonic() - start, 30)

    def test_a_missing_card_is_an_error_and_no_fall_back(self):
        self.assert_refused(
            (*TINY, "--device", "cuda:200", "-o", self.write("kept.json", "earlier")), status=3
        )
        self.assertEqual(self.read("kept.json"), "earlier")


class Runs(CommandTest):
    def test_the_main_command_prints_a_table_that_fits(self):
        table = self.gpubench(
            "--op", "gelu_and_mul", "--sizes", "4096,8192", "--dtype", "bf16", "--tokens", 1
        )
        self.assertRegex(table, r"1x16384 +1x8192 +fused .*× ±.* strict")
        self.assertIn("speedup vs naive", table)
        self.assertLessEqual(max(map(len, table.splitlines())), 120)
        self.assertEqual(("CPU timings" in table, "CPU timings" in self.errors), (not HAS_GPU, not HAS_GPU))

    def test_long_labels_give_way_and_figures_do_not(self):
        label = "a_label_that_is_far_too_long_for_the_page_"
        table = self.gpubench(*TINY, "--providers", f"{label}a=naive,{label}b=fused")
        self.assertRegex(table, r"…\w+_b .* \d+\.\d+× ±\d+\.\d+ \w+ +strict")
        self.assertLessEqual(max(map(len, table.splitlines())), 120)

    def test_the_ci_preset_is_right(self):
        rows = self.assert_all_right("--preset", "ci", "--require-all", "--iters", 6)
        listed = [line.split()[0] for line in self.gpubench("list", "ops").splitlines() if " fwd" in line]
        self.assertEqual({row["op"] for row in rows}, set(listed))

    def test_the_summary_follows_from_the_rows(self):
        results = self.results("--op", "silu", "--sizes", "1x64,4x512", "--budget", 2)
        fused, naive = results["results"][0::2], results["results"][1::2]
        total = sum(r["latency_us"]["median"] for r in naive) / sum(r["latency_us"]["median"] for r in fused)
        self.assertAlmostEqual(results["summary"][0]["total_time_speedup"], total, places=3)
        self.assertAlmostEqual(
            results["summary"][0]["geomean_speedup"] ** 2,
            fused[0]["speedup"]["value"] * fused[1]["speedup"]["value"],
            places=2,
        )

    def test_absent_rows_fail_only_when_required_or_alone(self):
        arguments = (*TINY, "--device", "host", "--providers")
        self.gpubench(*arguments, "fused,rowwise")
        self.gpubench(*arguments, "fused,rowwise", "--require-all", status=1)
        self.assertEqual(strict_json(self.gpubench(*arguments, "rowwise", "--json", status=1))["summary"], [])

    def test_check_names_the_worst_input(self):
        self.assertRegex(
            self.gpubench("check", *TINY[:4], "--device", self.device),
            r"fused at 2x64: worst: out\[.*gate = ",
        )


class GpuRuns(Runs):
    device = "cuda"
