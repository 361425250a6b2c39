load("//tools:rules.bzl", "lockstep_library")

# Apart from //ops, so that a program that only runs inference links none of it.
lockstep_library(
    name = "autodiff",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools:above_ops"],
    deps = [
        "//core",
        "//ops",
        "@conda//:glog",
    ],
)
