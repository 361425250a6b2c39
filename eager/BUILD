load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "eager",
    srcs = [
        "hooks.cc",
        "recompute.cc",
        "recompute.h",
        "runtime.cc",
    ],
    hdrs = ["hooks.h"],
    visibility = ["//tools:above_runtimes"],
    deps = [
        "//ops",
        "//ops/autodiff",
    ],
    # The runtime registers itself.
    alwayslink = True,
)

lockstep_test(
    name = "eager_test",
    deps = [
        ":eager",
        "//core:testing",
    ],
)
