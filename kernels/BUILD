load("//tools:rules.bzl", "lockstep_library", "lockstep_test_library")

lockstep_library(
    name = "interface",
    srcs = [
        "layout.cc",
        "norm_grad.cc",
    ],
    hdrs = [
        "backend.h",
        "encoding.h",
    ],
    visibility = [":__subpackages__"],
    deps = ["//core"],
)

lockstep_library(
    name = "kernels",
    srcs = ["devices.cc"],
    visibility = ["//tools:above_kernels"],
    deps = [
        ":interface",
        "//kernels/cpu",
    ],
)

# What any back end must pass. A test program says which ones to run it on.
lockstep_test_library(
    name = "test_suite",
    srcs = glob(["*_test.cc"]),
    hdrs = [
        "encoded_testing.h",
        "testing.h",
    ],
    visibility = ["//tools:above_kernels"],
    deps = [
        ":interface",
        "//core:testing",
    ],
)
