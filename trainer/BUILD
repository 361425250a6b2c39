load("//tools:rules.bzl", "lockstep_binary", "lockstep_library")

lockstep_library(
    name = "trainer",
    srcs = glob(
        ["**/*.cc"],
        exclude = [
            "main.cc",
            "**/*_test.cc",
        ],
    ),
    hdrs = glob(["**/*.h"]),
    visibility = ["//tools:above_trainer"],
    deps = [
        "//data",
        "//distributed:mpi",
        "//eager",
        "//kernels/cpu",
        "//models",
        "//static",
    ],
)

lockstep_binary(
    name = "lockstep",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [":trainer"],
)
