load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "eager",
    srcs = [
        "data_parallel.cc",
        "hooks.cc",
        "recompute.cc",
        "recompute.h",
        "runtime.cc",
    ],
    hdrs = [
        "data_parallel.h",
        "hooks.h",
    ],
    visibility = ["//tools:above_runtimes"],
    deps = [
        "//ops",
        "//ops/sums",
        "//parallel",
    ],
)

lockstep_test(
    name = "eager_test",
    deps = [
        ":eager",
        "//core:testing",
    ],
)
