# Tests that run on several MPI processes. One launch runs all the cases.
load("//tools:rules.bzl", "lockstep_test")

lockstep_test(
    name = "on_2_ranks",
    size = "medium",
    srcs = glob(["*.cc"]),
    data = ["//trainer:lockstep"],
    env = {"RANKS": "2"},
    tags = ["cpu:2"],
    deps = [
        "//tests:modes",
        "//tests:run",
    ],
)

[
    sh_test(
        name = "on_%s_ranks" % ranks,
        size = "medium",
        srcs = [":on_2_ranks"],
        env = {"RANKS": ranks},
        tags = ["cpu:2"],
    )
    for ranks in [
        "3",
        "4",
    ]
]
