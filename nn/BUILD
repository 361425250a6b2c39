load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "nn",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["**/*_test.cc"],
    ),
    hdrs = glob(["**/*.h"]),
    visibility = ["//tools:above_models"],
    deps = [
        "//amp",
        "//eager",
        "//ops",
        "//ops/sums",
        "//parallel",
        "//static",
    ],
)

# The tests of the passes have the optimizers' ops in their programs.
lockstep_library(
    name = "update_ops",
    testonly = True,
    visibility = ["//static/passes:__pkg__"],
    deps = [":nn"],
)

lockstep_test(
    name = "nn_test",
    deps = [
        ":nn",
        "//core:testing",
    ],
)
