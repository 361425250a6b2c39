load("//tools:rules.bzl", "lockstep_library")

lockstep_library(
    name = "interface",
    srcs = ["layout.cc"],
    hdrs = ["backend.h"],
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
