load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "nn",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//tools:above_models"],
    deps = [
        "//amp",
        "//ops",
        "//ops/autodiff",
    ],
)

lockstep_test(
    name = "nn_test",
    deps = [
        ":nn",
        "//core:testing",
        "//eager",
        "//static",
    ],
)
