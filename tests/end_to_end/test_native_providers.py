import shutil
import subprocess

from harness import ROOT, TINY, CommandTest

RELU2 = ("--op", "relu2", "--dtype", "fp32", "--sizes", "1x64", "--budget", "2")
FAULTS = {
    "zeros": ("wrong", "expected"),
    "overrun": ("wrong", "past its end"),
    "changes_input": ("wrong", "of its input"),
    "tenth_call": ("wrong", "timed launches"),
    "remembers": ("wrong", "new contents"),
    "illegal_access": ("error", "while checking"),
    "aborts": ("error", "Aborted"),
    "hangs": ("timeout", "--timeout"),
}


class Native(CommandTest):
    extension = "cpp"
    faults = FAULTS

    def starter(self, op, name="mine"):
        return self.write(f"{name}.{self.extension}", self.gpubench("new", op, "--device", self.device))

    def test_a_starter_of_each_kind_passes_the_hard_inputs(self):
        for op, more in {
            "mul_and_silu": ("--layout", "packed,split"),
            "swigluoai_and_mul": ("--param", "limit=3"),
            "gelu_fast": ("--dtype", "bf16,fp16,fp32"),
            "silu_and_mul_fp8": ("--param", "scale=static,token,block"),
            "clamp_position": ("--dtype", "int32,int64"),
        }.items():
            self.assert_all_right(
                "check", "--op", op, "--sizes", 77, "--tokens", 3, "--providers", self.starter(op), *more
            )

    def test_the_attention_starter_passes_the_hard_inputs(self):
        op = "ragged_attention"
        self.assert_all_right(
            "check",
            "--op",
            op,
            "--sizes",
            "2x2x9x1",
            "--param",
            "head_dim=16",
            "--providers",
            self.starter(op),
        )

    def test_two_versions_with_the_same_symbols_stay_apart(self):
        old = self.starter("silu_and_mul", "a")
        new = self.write(f"b.{self.extension}", self.read(old).replace("* u;", "* u * 2;"))
        rows = self.rows(*TINY, "--providers", f"old={old},new={new}", status=1)
        self.assertEqual((rows["old"]["status"], rows["new"]["status"]), ("ok", "wrong"))

    def test_each_planted_fault_costs_its_own_row(self):
        source = shutil.copy(
            ROOT / "tests/end_to_end/faulty.cu", self.folder / f"faulty.{self.extension}"
        ).name
        faults = ",".join(["none", *self.faults])
        rows = self.rows(
            *RELU2, "--providers", f"f={source},fused", "--tune", f"FAULT={faults}", "--timeout", 2
        )
        for name, (status, fragment) in self.faults.items():
            row = rows[f"f[FAULT={name}]"]
            self.assertEqual(row["status"], status, row)
            self.assertIn(fragment, row["message"])
            self.assertNotIn("speedup", row)
        self.assertEqual(rows["f[FAULT=none]"]["details"]["best"], "true")
        self.assertEqual(rows["fused"]["status"], "ok")

    def test_a_compile_error_shows_the_compilers_lines(self):
        broken = self.write(f"broken.{self.extension}", "int f() { return undeclared_name; }\n")
        rows = self.rows(*TINY, "--providers", f"fused,{broken}", status=1)
        self.assertIn("undeclared_name", rows[broken]["message"])
        self.assertEqual(rows["fused"]["status"], "ok")

    def test_the_cache_follows_headers_and_flags(self):
        text = self.read(self.starter("silu_and_mul")).replace("* u;", "* u * FACTOR;")
        source = self.write(f"mine.{self.extension}", '#include "factor.h"\n' + text)
        arguments = (*TINY, "--providers", source, "-I", "my headers", "-D", "ONE=1")
        self.write("my headers/factor.h", "#define FACTOR ONE\n")
        self.rows(*arguments)
        compiled = {path: path.stat().st_mtime_ns for path in self.folder.glob("cache/*.so")}
        self.rows(*arguments)
        self.assertEqual(compiled, {path: path.stat().st_mtime_ns for path in self.folder.glob("cache/*.so")})
        self.write("my headers/factor.h", "#define FACTOR (2 * ONE)\n")
        self.assertEqual(self.rows(*arguments, status=1)[source]["status"], "wrong")
        self.rows(*arguments[:-1], "ONE=0.5f")


class HostOnly(CommandTest):
    def test_the_example_runs_as_source_and_as_a_library(self):
        example = ROOT / "examples/relu2.cpp"
        for name, flags in {"own.so": ["-DGPUBENCH_NO_DLPACK_HEADER"], "system.so": []}.items():
            subprocess.run(
                ["c++", "-shared", "-fPIC", f"-I{ROOT}/include", *flags, example, "-o", self.folder / name],
                check=True,
            )
        self.assert_all_right(*RELU2, "--row-pad", 3, "--providers", f"{example},own.so,system.so")
        declined = self.rows(*TINY, "--providers", "own.so,fused")["own.so"]
        self.assertEqual((declined["status"], declined["message"][:10]), ("unsupported", "it is only"))

    def test_every_activations_starter_passes(self):
        for op in (
            "silu_and_mul",
            "gelu_and_mul",
            "gelu_tanh_and_mul",
            "fatrelu_and_mul",
            "silu",
            "gelu",
            "quick_gelu",
            "relu2",
        ):
            source = self.write("mine.cpp", self.gpubench("new", op, "--device", "host"))
            self.assert_all_right("check", "--op", op, "--sizes", "3x9", "--providers", source)

    def test_a_library_that_is_no_plugin_is_told_so(self):
        rows = self.rows(
            *TINY, "--providers", self.write("empty.cpp", "") + "," + self.write("text.so", "no"), status=1
        )
        self.assertIn("gpubench_launch", rows["empty.cpp"]["message"])
        self.assertIn("does not load", rows["text.so"]["message"])

    def test_flags_reach_the_compiler_through_no_shell(self):
        self.rows(*RELU2, "--providers", ROOT / "examples/relu2.cpp", "-D", "X=$(touch ran);touch ran")
        self.assertFalse((self.folder / "ran").exists())

    def test_a_spec_that_names_code_says_so(self):
        shutil.copy(ROOT / "examples/relu2.cpp", self.folder / self.write("specs/mine.cpp", ""))
        self.assert_all_right(*RELU2, "--config", self.write("specs/spec.json", '{"providers": "mine.cpp"}'))
        self.assertRegex(self.errors, "the spec runs this code: .*specs/mine.cpp")


class GpuNative(Native):
    device = "cuda"
    extension = "cu"
    faults = FAULTS | {"other_stream": ("wrong", "not ordered on the stream")}

    def test_the_example_is_tuned_and_records_its_registers(self):
        example = f"mine={ROOT}/examples/silu_and_mul.cu"
        rows = self.assert_all_right(*TINY, "--providers", example, "--tune", "VEC=4,8", "--check", "full")
        self.assertEqual(sum("best" in row["details"] for row in rows), 1)
        self.assertGreater(int(rows[0]["details"]["registers"]), 0)
        self.assertEqual(rows[0]["details"]["spill_bytes"], "0")
