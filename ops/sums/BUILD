load("//tools:rules.bzl", "lockstep_library")

# Adds up the gradients that the backward walk finds.
lockstep_library(
    name = "sums",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = ["//tools:above_ops"],
    deps = [
        "//ops",
        "//ops/autodiff",
    ],
)
