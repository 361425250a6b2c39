load("//tools:rules.bzl", "lockstep_library")

lockstep_library(
    name = "generation",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools:above_runtimes"],
    deps = [
        "//data/tokenizer",
        "//ops",
    ],
)
