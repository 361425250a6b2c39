load("//tools:rules.bzl", "lockstep_library")

# The library, for programs with their own model and loop.
lockstep_library(
    name = "lockstep",
    hdrs = ["lockstep.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//distributed:mpi",
        "//eager",
        "//nn",
        "//static",
    ],
)
