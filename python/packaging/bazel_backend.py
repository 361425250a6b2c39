"""The build back end that pip calls in a checkout. It has Bazel build //python:wheel."""

import shutil
import subprocess
import tempfile
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip's clone is temporary, so the build leaves no server, outputs or links behind.
    with tempfile.TemporaryDirectory() as outputs:
        bazel = ["./bazelw", "--batch", f"--output_base={outputs}"]
        build = ["build", "--experimental_convenience_symlinks=ignore", "//python:wheel"]
        subprocess.run([*bazel, *build], check=True)
        (wheel,) = Path(outputs).glob("execroot/*/bazel-out/*/bin/python/*.whl")
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise NotImplementedError("Lockstep has no source distribution; install it from its git URL")
