load("//tools:rules.bzl", "lockstep_library")

lockstep_library(
    name = "amp",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//tools:above_amp"],
    deps = [
        "//ops",
        "//ops/sums",
    ],
)
