load("//kernels/cpu:targets.bzl", "HIGHWAY_DEFINES")
load("//tools:rules.bzl", "lockstep_binary", "lockstep_library")

exports_files([
    "peers.py",
    "workloads.py",
])

lockstep_library(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    hdrs = ["fma_peak.h"],
    local_defines = HIGHWAY_DEFINES,
    textual_hdrs = ["fma_peak.cc"],
    deps = ["@conda//:highway"],
)

lockstep_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        ":fma_peak",
        "//kernels",
        "//kernels/cpu",
        "@conda//:benchmark",
        "@conda//:openblas",
    ],
)

lockstep_binary(
    name = "serve",
    srcs = ["serve.cc"],
    deps = ["//:runtime"],
)

lockstep_binary(
    name = "decode",
    srcs = ["decode.cc"],
    deps = ["//:runtime"],
)
