load("//tools:rules.bzl", "lockstep_library")

lockstep_library(
    name = "ops",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    implementation_deps = ["//ops/watch"],
    visibility = ["//tools:above_ops"],
    deps = [
        "//core",
        "//distributed",
        "//kernels",
        "@conda//:glog",
    ],
)
