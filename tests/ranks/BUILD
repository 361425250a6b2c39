# Tests that run on several MPI processes. One launch runs all the cases. Ranks wait for each other
# by polling, which is slow beside other work, so each launch runs alone.
load("//tools:rules.bzl", "lockstep_test")

lockstep_test(
    name = "on_2_ranks",
    size = "large",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = ["//trainer:lockstep"],
    env = {"RANKS": "2"},
    tags = ["exclusive"],
    deps = [
        "//tests:modes",
        "//tests:run",
    ],
)

[
    sh_test(
        name = "on_%s_ranks" % ranks,
        size = "large",
        srcs = [":on_2_ranks"],
        env = {"RANKS": ranks},
        tags = ["exclusive"],
    )
    for ranks in [
        "3",
        "4",
    ]
]

sh_test(
    name = "on_8_ranks",
    size = "large",
    srcs = [":on_2_ranks"],
    args = ["--gtest_filter=*Combined*:*TensorDegree*:RandomLayouts*"],
    env = {"RANKS": "8"},
    tags = ["exclusive"],
)
