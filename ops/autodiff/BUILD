load("//tools:rules.bzl", "lockstep_library")

# Apart from //ops, so that a program that only runs inference links none of it. The calls in
# autodiff.h that keep gradients, such as Backward, are defined above it, in //ops/sums.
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
