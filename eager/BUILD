load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "eager",
    srcs = [
        "data_parallel.cc",
        "gathered_weights.cc",
        "gathered_weights.h",
        "hooks.cc",
        "recompute.cc",
        "recompute.h",
        "reducer.cc",
        "reducer.h",
        "runtime.cc",
    ],
    hdrs = [
        "data_parallel.h",
        "hooks.h",
    ],
    visibility = ["//tools:above_runtimes"],
    deps = [
        "//ops",
        "//ops/autodiff",
    ],
)

lockstep_test(
    name = "eager_test",
    deps = [
        ":eager",
        "//core:testing",
    ],
)
