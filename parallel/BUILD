load("//tools:rules.bzl", "lockstep_library")

# What the layouts do to parameters and to their gradients, in both modes.
lockstep_library(
    name = "parallel",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = ["//tools:above_amp"],
    deps = [
        "//distributed",
        "//ops",
        "//ops/sums",
    ],
)
