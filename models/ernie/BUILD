load("//tools:rules.bzl", "lockstep_library")

lockstep_library(
    name = "ernie",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//models:__pkg__"],
    deps = ["//models:model"],
)
