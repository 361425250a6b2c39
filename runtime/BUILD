# Released names of headers that are now in serving/.
load("//tools:rules.bzl", "lockstep_library")

package(default_visibility = ["//:__pkg__"])

lockstep_library(
    name = "program",
    hdrs = ["program.h"],
    deps = ["//serving"],
)

lockstep_library(
    name = "save",
    hdrs = ["save.h"],
    deps = [
        ":program",
        "//serving:save",
    ],
)
