"""Adds the Python files and a wheel's metadata to what make_native.py zipped.

make_wheel.py WHEEL PROGRAM NATIVE FILE...
"""

import base64
import hashlib
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

METADATA = """\
Metadata-Version: 2.1
Name: lockstep
Version: {version}
Summary: Trains transformer models, eagerly or compiled, with the same bits in every layout
Requires-Python: >=3.12
"""

WHEEL = """\
Wheel-Version: 1.0
Generator: lockstep
Root-Is-Purelib: false
Tag: {tag}
"""

ENTRY_POINTS = """\
[console_scripts]
lockstep = lockstep._programs:run_lockstep
lockstep-mpirun = lockstep._programs:run_mpirun
"""


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def main(output: str, program: str, native: str, *files: str) -> None:
    name, version, tag = Path(output).stem.split("-", 2)
    said = subprocess.check_output([program, "--version"], text=True).split()[1]
    if said != version:
        sys.exit(f"The program's version is {said}; put that in the wheel's name in python/BUILD")
    shutil.copyfile(native, output)
    with zipfile.ZipFile(output, "a") as wheel:

        def add(place: str, text: str) -> None:
            entry = zipfile.ZipInfo(place)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, text, zipfile.ZIP_DEFLATED)

        for file in files:
            add(file.rpartition("python/")[2], Path(file).read_text())
        info = f"{name}-{version}.dist-info"
        add(f"{info}/METADATA", METADATA.format(version=version))
        add(f"{info}/WHEEL", WHEEL.format(tag=tag))
        add(f"{info}/entry_points.txt", ENTRY_POINTS)
        lines = [record_line(place, wheel.read(place)) for place in wheel.namelist()]
        add(f"{info}/RECORD", "".join(lines) + f"{info}/RECORD,,\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
