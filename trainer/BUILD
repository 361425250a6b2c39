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

lockstep_library(
    name = "main",
    srcs = ["main.cc"],
    visibility = ["//tools:above_trainer"],
    deps = [":trainer"],
)

lockstep_binary(
    name = "lockstep",
    visibility = ["//visibility:public"],
    deps = [
        ":main",
        "//distributed:gpus",
    ],
)
