# The relocatable archive.
load("//tools:rules.bzl", "lockstep_binary")

[
    lockstep_binary(
        name = name,
        linkopts = [
            "-Wl,-Bsymbolic-functions",
            "-Wl,-soname," + name,
        ],
        linkshared = True,
        tags = ["manual"],
        deps = [library],
    )
    for name, library in [
        ("liblockstep.so", "//:trainer"),
        ("liblockstep_runtime.so", "//:runtime"),
    ]
]

exports_files(
    ["relocate.sh"],
    visibility = [
        "//python:__pkg__",
        "//tests:__subpackages__",
    ],
)

genrule(
    name = "dist",
    srcs = [
        "LockstepConfig.cmake",
        "mpirun.sh",
        ":liblockstep.so",
        ":liblockstep_runtime.so",
        "//:trainer",
        "//docs",
        "//trainer:lockstep",
    ],
    outs = ["lockstep.tar.gz"],
    cmd = "$(location make_dist.sh) $@ $(location relocate.sh) $(location @conda//:mpirun) $(SRCS)",
    tools = [
        "make_dist.sh",
        "relocate.sh",
        "@conda//:mpirun",
    ],
    visibility = ["//:__subpackages__"],
)
