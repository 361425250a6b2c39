# The Python package. `./bazelw build //python:wheel` leaves its wheel in bazel-bin/python/.
load("//tools:rules.bzl", "lockstep_binary", "lockstep_library")

# make_wheel.py checks the version against the program's.
WHEEL = "lockstep-0.2.0-cp312-abi3-linux_x86_64.whl"

lockstep_library(
    name = "binding",
    srcs = glob([
        "binding/*.cc",
        "binding/*.h",
    ]),
    # It only forwards calls, so it is not worth the time of -O2.
    copts = ["-Og"],
    deps = [
        "//:lockstep",
        "@python//:nanobind",
    ],
)

lockstep_binary(
    name = "_core.abi3.so",
    additional_linker_inputs = ["binding/exports.lds"],
    linkopts = ["-Wl,--version-script=$(location binding/exports.lds)"],
    linkshared = True,
    deps = [":binding"],
)

lockstep_binary(
    name = "flag_types",
    srcs = ["packaging/flag_types.cc"],
    deps = ["//trainer"],
)

# Programs are among `srcs` here and below, since as `tools` they would be built a second time.
genrule(
    name = "commands",
    srcs = [
        "lockstep/_results.py",
        "packaging/make_commands.py",
        ":flag_types",
        "//trainer:lockstep",
        "@python",
    ],
    outs = [
        "lockstep/commands.py",
        "lockstep/commands.pyi",
    ],
    cmd = "$(location @python) $(location packaging/make_commands.py) $(location //trainer:lockstep) $(location :flag_types) $(OUTS)",
)

# Apart from the wheel, so that a change to the Python code repeats none of this.
genrule(
    name = "native",
    srcs = [
        "packaging/make_native.py",
        ":_core.abi3.so",
        "//tools/dist:relocate.sh",
        "//trainer:lockstep",
        "@conda//:mpirun",
        "@python",
    ],
    outs = ["native.zip"],
    cmd = "$(location @python) $(location packaging/make_native.py) $@ $(location //tools/dist:relocate.sh) $(location @conda//:mpirun) $(location //trainer:lockstep) $(location :_core.abi3.so)",
)

filegroup(
    name = "package",
    srcs = glob(
        ["lockstep/**"],
        exclude = ["**/__pycache__/**"],
    ) + [":commands"],
)

genrule(
    name = "wheel",
    srcs = [
        "packaging/make_wheel.py",
        ":native",
        ":package",
        "//trainer:lockstep",
        "@python",
    ],
    outs = [WHEEL],
    cmd = "$(location @python) $(location packaging/make_wheel.py) $@ $(location //trainer:lockstep) $(location :native) $(locations :package)",
    visibility = ["//visibility:public"],
)

lockstep_binary(
    name = "gpt_twin",
    srcs = ["tests/gpt_twin.cc"],
    deps = ["//:lockstep"],
)

sh_test(
    name = "python_test",
    size = "large",
    srcs = ["tests/run.sh"],
    args = [
        "$(rootpath @python)",
        "$(rootpath :wheel)",
        "python/tests",
    ],
    data = glob([
        "examples/*.ipynb",
        "examples/*.py",
        "tests/*.py",
    ]) + [
        ":gpt_twin",
        ":wheel",
        "//:README.md",
        "//docs",
        "//tests/reference:data",
        "//trainer:lockstep",
        "@python",
    ],
)
