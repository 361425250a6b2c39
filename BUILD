load("//tools:rules.bzl", "lockstep_library")

# The library, for programs with their own model and loop.
lockstep_library(
    name = "lockstep",
    hdrs = ["lockstep.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":library_without_gpus",
        "//distributed:gpus",
    ],
)

# For tests, which may link doubles in their place.
lockstep_library(
    name = "library_without_gpus",
    hdrs = ["lockstep.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//distributed:mpi",
        "//eager",
        "//nn",
        "//static",
    ],
)
