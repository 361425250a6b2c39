load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "passes",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["testing.h"],
    ),
    visibility = ["//static:__pkg__"],
    deps = [
        "//ops/sums",
        "//parallel",
        "//static:executor",
        "//static:program",
    ],
)

lockstep_test(
    name = "passes_test",
    srcs = glob(["*_test.cc"]) + ["testing.h"],
    deps = [
        ":passes",
        "//amp",
        "//core:testing",
        "//distributed:testing",
        "//nn:update_ops",
        "//static",
        "//static:serialize",
    ],
)
