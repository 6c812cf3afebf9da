"""What CMake does on a machine that lacks something."""

import os
import subprocess

from program import ROOT


def configure(folder, *flags, cards="", source=ROOT):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho {cards}\n")
    (folder / "nvidia-smi").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "CUDACXX"}
    environment["PATH"] = f"{folder}:{environment['PATH']}"
    # An empty name counts as a search for nvcc that has been made.
    command = [
        "cmake",
        "-S",
        source,
        "-B",
        folder / "build",
        "-DGPUBENCH_TESTS=OFF",
        "-DCMAKE_CUDA_COMPILER=",
    ]
    return subprocess.run([*command, *flags], env=environment, capture_output=True, text=True)


def test_a_machine_with_a_gpu_and_no_nvcc_gets_a_host_only_build_only_by_asking(tmp_path):
    refused = configure(tmp_path, cards="9.0")
    assert refused.returncode != 0
    assert "no nvcc" in refused.stderr and "-DGPUBENCH_CUDA=OFF" in refused.stderr
    asked = configure(tmp_path, "-DGPUBENCH_CUDA=OFF", cards="9.0")
    assert asked.returncode == 0, asked.stderr
    assert "host-only" in asked.stderr


def test_a_library_that_is_too_old_is_fetched(tmp_path):
    old, fetched = tmp_path / "old/lib/cmake/CLI11", tmp_path / "fetched/include"
    old.mkdir(parents=True)
    for name in ("include/empty.h", "src/format.cc"):
        (fetched.parent / name).parent.mkdir(parents=True)
        (fetched.parent / name).touch()
    (old / "CLI11Config.cmake").write_text("add_library(CLI11::CLI11 INTERFACE IMPORTED)")
    (old / "CLI11ConfigVersion.cmake").write_text("set(PACKAGE_VERSION 1.9)")
    run = configure(
        tmp_path,
        "-DGPUBENCH_CUDA=OFF",
        f"-DCMAKE_FIND_ROOT_PATH={tmp_path / 'old'}",
        "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY",
        "-DCMAKE_PREFIX_PATH=/",
        # These stand in for the downloads.
        *(f"-DFETCHCONTENT_SOURCE_DIR_{name}={fetched.parent}" for name in ("CLI11", "NLOHMANN_JSON", "FMT")),
    )
    assert run.returncode == 0, run.stderr
    assert "no CLI11 2.1 or later" in run.stdout
    assert f"-isystem {fetched}" in (tmp_path / "build/compile_commands.json").read_text()


def test_the_checkouts_path_does_not_change_which_headers_are_embedded(tmp_path):
    (tmp_path / "attention").symlink_to(ROOT)
    assert (
        configure(
            tmp_path, "-DGPUBENCH_CUDA=OFF", "-GUnix Makefiles", source=tmp_path / "attention"
        ).returncode
        == 0
    )
    rules = tmp_path / "build/kernels/CMakeFiles/gpubench_kernel_arguments.dir/build.make"
    (rule,) = (line for line in rules.read_text().splitlines() if "-DHEADERS=" in line)
    assert (
        "kernels/card.h" in rule and "kernels/attention/" not in rule and "gpubench/attention.h" not in rule
    )
