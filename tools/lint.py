"""Runs each linter, and prints `lint NAME: passed` or `failed` for it. Start it with tools/lint."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PREFIX = Path(os.environ["LOCKSTEP_PREFIX"])
CACHE = PREFIX.parent / "lint-results"
TARGET = f"{platform.machine()}-conda-linux-gnu"
# The rules that these want loaded come from repositories that the build does not download.
WARNINGS = "--warnings=-native-cc-common,-native-cc-info,-native-sh-binary,-native-sh-test"
TIDY_FLAGS = [
    "-std=c++20",
    f"--target={TARGET}",
    f"--gcc-toolchain={PREFIX}",
    f"--sysroot={PREFIX / TARGET / 'sysroot'}",
    f"-isystem{PREFIX / 'include'}",
    "-I.",
    "-isystembazel-bin",
    "-DGLOG_USE_GLOG_EXPORT",
    "-DHWY_COMPILE_ONLY_STATIC",  # Each target compiles the same source.
]


NVCC = shutil.which("nvcc")
NEVER_EDITED = ":!tests/released"  # The examples of a release.
HARNESS = "tests/cuda/harness/platform.h"


def cuda_flags(name: str) -> list[str] | None:
    """For a file that includes CUDA's headers. None if those are not installed."""
    if not name.startswith(
        ("benchmarks/gpu/", "kernels/cuda/", "tests/cuda/", "distributed/transport/nccl")
    ):
        return []
    if NVCC is None:
        return None
    flags = [f"-isystem{Path(NVCC).resolve().parents[1] / 'include'}"]
    return [*flags, "-xc++", "-include", HARNESS] if name.endswith(".cu") else flags


def files(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns]
    return [
        name
        for name in subprocess.check_output(command, text=True).splitlines()
        if Path(name).exists()
    ]


def succeeds(*command: str) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def python_flags(name: str) -> list[str]:
    """For a file that includes Python's and nanobind's headers."""
    if not name.startswith("python/binding/"):
        return []
    command = ["third_party/conda/install.sh", "third_party/conda/python.yml"]
    prefix = Path(subprocess.check_output(command, text=True).strip())
    folders = ["include/python3.*", "lib/python3.??/site-packages/nanobind/include"]
    return [f"-isystem{found}" for folder in folders for found in prefix.glob(folder)]


def with_includes(name: str, seen: dict[str, str]) -> dict[str, str]:
    """The text of a file, and of every file of the project that it includes."""
    name = name.replace(".pb.h", ".proto")
    if name not in seen and Path(name).is_file():
        seen[name] = Path(name).read_text()
        for included in re.findall(r'^#include "(.+)"', seen[name], re.MULTILINE):
            with_includes(included, seen)
    return seen


def tidy_one(name: str) -> bool:
    """Runs clang-tidy, unless it has passed on the same text with the same settings."""
    extra = cuda_flags(name)
    if extra is None:
        print(f"clang-tidy leaves out {name}, since nvcc is not on PATH")
        return True
    extra += python_flags(name)
    texts = with_includes(name, with_includes(HARNESS, {}) if HARNESS in extra else {})
    inputs = (sys.prefix, TIDY_FLAGS + extra, Path(".clang-tidy").read_text(), texts)
    stamp = CACHE / hashlib.sha256(repr(inputs).encode()).hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", name, "--", *TIDY_FLAGS, *extra],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def tidy() -> bool:
    CACHE.mkdir(exist_ok=True)
    protos = [f"//{Path(name).parent}:{Path(name).stem}_proto" for name in files("*.proto")]
    if not succeeds("./bazelw", "build", "--noshow_progress", *protos):
        return False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(tidy_one, files("*.cc", "*.cu", NEVER_EDITED))))


def main() -> int:
    cpp = files("*.cc", "*.h", "*.inc", "*.cu", "*.cuh")
    bazel = files("*BUILD", "*.bzl")
    python = files("*.py", "*.pyi", "*.ipynb")
    if sys.argv[1:] == ["--fix"]:
        fixes = [
            ["clang-format", "-i", *cpp],
            ["buildifier", *bazel],
            ["ruff", "check", "--no-cache", "--fix-only", *python],
            ["ruff", "format", "--no-cache", *python],
        ]
        return 0 if all(succeeds(*command) for command in fixes) else 1
    typed = [name for name in python if not re.search(r"(^|/)tests/|_test|\.ipynb$", name)]
    checks = {
        "clang-format": lambda: succeeds("clang-format", "--dry-run", "--Werror", *cpp),
        "buildifier": lambda: succeeds(
            "buildifier", "--mode=check", "--lint=warn", WARNINGS, *bazel
        ),
        "ruff": lambda: succeeds("ruff", "check", "--no-cache", *python),
        "ruff-format": lambda: succeeds("ruff", "format", "--no-cache", "--check", *python),
        "mypy": lambda: succeeds("mypy", f"--cache-dir={CACHE / 'mypy'}", *typed),
        "shellcheck": lambda: succeeds(
            "shellcheck", *files("*.sh", "bazelw", ".ci/run", "tools/lint")
        ),
        "clang-tidy": tidy,
    }
    failures = 0
    for name in sys.argv[1:] or checks:
        passed = checks[name]()
        print(f"lint {name}: {'passed' if passed else 'failed'}", flush=True)
        failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
