load("//tools:rules.bzl", "lockstep_binary", "lockstep_library")

lockstep_library(
    name = "checkpoint",
    srcs = [
        "checkpoint/checkpoint.cc",
        "checkpoint/slices.cc",
        "checkpoint/slices.h",
        "checkpoint/state_hash.cc",
    ],
    hdrs = [
        "checkpoint/checkpoint.h",
        "checkpoint/state_hash.h",
    ],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = ["//models:weight_files"],
)

lockstep_library(
    name = "trainer",
    srcs = glob(
        ["**/*.cc"],
        exclude = [
            "builtin_spec.cc",
            "checkpoint/checkpoint.cc",
            "checkpoint/slices.cc",
            "checkpoint/state_hash.cc",
            "main.cc",
            "**/*_test.cc",
        ],
    ),
    hdrs = glob(
        [
            "**/*.h",
            "**/*.inc",
        ],
        exclude = [
            "checkpoint/checkpoint.h",
            "checkpoint/slices.h",
            "checkpoint/state_hash.h",
        ],
    ),
    visibility = ["//tools:above_trainer"],
    deps = [
        ":checkpoint",
        "//data",
        "//data/chat",
        "//distributed:mpi",
        "//eager",
        "//io:logs",
        "//kernels/cpu",
        "//models",
        "//models:gguf",
        "//ops/watch",
        "//serving",
        "//static",
    ],
)

lockstep_library(
    name = "main",
    srcs = ["main.cc"],
    visibility = ["//tools:above_trainer"],
    deps = [":trainer"],
)

lockstep_library(
    name = "builtin_main",
    srcs = ["builtin_spec.cc"],
    visibility = ["//tools:above_trainer"],
    deps = [":main"],
)

lockstep_binary(
    name = "lockstep",
    visibility = ["//visibility:public"],
    deps = [
        ":builtin_main",
        "//distributed:gpus",
    ],
)
