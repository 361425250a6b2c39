"""Zips the program, the extension module and their libraries, as they lie in the wheel.

    make_native.py OUTPUT RELOCATE MPIRUN PROGRAM MODULE

The process that imports the module may have other versions of the same libraries, loaded before or
after ours. So ours are changed in three ways, none of which moves a byte:

- Each gets a name of its own, since the loader takes any loaded library of the name that is needed.
- The C++ library's symbol versions get names of their own, since a library that was loaded
  globally, as PyTorch loads its own, would otherwise supply some symbols and ours the rest.
- No symbol stays "unique", since the loader has one table of those for the whole process.
"""

import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SHARED = "libgcc_s.so.1"  # The unwinder, of which a process must have only one.
# Each pair has the same ELF hash, so the hashes beside the names stay right.
VERSIONS = {b"\0GLIBCXX_": b"\0GLHRCXX_", b"\0CXXABI_": b"\0CXWQBI_"}
DYNAMIC_SYMBOLS = 11
SYMBOL_BYTES = 24
WEAK, UNIQUE = 2, 10


def private_name(name: str) -> str:
    return "lks" + name.removeprefix("lib")


def demote_unique_symbols(elf: bytearray) -> None:
    table, size, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    for section in range(table, table + size * count, size):
        kind, start, length = struct.unpack_from("<4xI16xQQ", elf, section)
        if kind != DYNAMIC_SYMBOLS:
            continue
        for info in range(start + 4, start + length, SYMBOL_BYTES):
            if elf[info] >> 4 == UNIQUE:
                elf[info] = WEAK << 4 | elf[info] & 0xF


def isolate(content: bytes, libraries: set[str]) -> bytes:
    """Works on all of a file, to reach calls of dlopen and the program's stored Parquet reader."""

    def rename(found: re.Match[bytes]) -> bytes:
        name = found[1].decode()
        return private_name(name).encode() + b"\0" if name in libraries else found[0]

    content = re.sub(rb"(lib[\w+.-]{1,80})\0", rename, content)
    for public, private in VERSIONS.items():
        content = content.replace(public, private)
    elf = bytearray(content)
    demote_unique_symbols(elf)
    return bytes(elf)


def gather(root: Path, relocate: str, prefix: Path, program: Path, module: Path) -> None:
    for file, folder in [(program, root / "bin"), (module, root / "lib")]:
        folder.mkdir()
        shutil.copy(file, folder)
    # No program names the Parquet library, which is loaded on first use.
    parquet = prefix.glob("lib/libparquet.so.[0-9][0-9][0-9][0-9]")
    subprocess.run([relocate, root, prefix, *parquet], check=True)
    (strip,) = prefix.glob("bin/*-conda-linux-gnu-strip")
    subprocess.run([strip, "--strip-unneeded", *root.glob("lib/lib*")], check=True)
    rpath = ["--force-rpath", "--set-rpath", "$ORIGIN/_native/lib"]
    subprocess.run([prefix / "bin/patchelf", *rpath, root / "lib" / module.name], check=True)


def main(output: str, relocate: str, mpirun: str, program: str, module: str) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        root = Path(scratch)
        gather(root, relocate, Path(mpirun).resolve().parents[1], Path(program), Path(module))
        libraries = {file.name for file in root.glob("lib/lib*")} - {SHARED}
        for file in sorted(file for file in root.rglob("*") if file.is_file()):
            content = file.read_bytes()
            is_elf = content.startswith(b"\x7fELF")
            place = "lockstep/_native" / file.relative_to(root)
            if file.name in libraries:
                place = place.with_name(private_name(file.name))
            elif file.name == Path(module).name:
                place = Path("lockstep", file.name)
            entry = zipfile.ZipInfo(str(place))
            entry.external_attr = (0o100755 if is_elf else 0o100644) << 16
            content = isolate(content, libraries) if is_elf else content
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(*sys.argv[1:])
