load("//tools:rules.bzl", "lockstep_library")

package(default_visibility = ["//tools:above_runtimes"])

lockstep_library(
    name = "text",
    srcs = [
        "feed.cc",
        "generator.cc",
    ],
    hdrs = [
        "feed.h",
        "generator.h",
        "limits.h",
    ],
    deps = [
        "//data/tokenizer",
        "//ops",
    ],
)

# Links no autodiff, model, trainer or MPI code.
lockstep_library(
    name = "runtime",
    srcs = [
        "folder.cc",
        "program.cc",
    ],
    hdrs = [
        "folder.h",
        "program.h",
    ],
    deps = [
        ":text",
        "//static:executor",
        "//static:serialize",
    ],
)

lockstep_library(
    name = "save",
    srcs = ["save.cc"],
    hdrs = ["save.h"],
    deps = [
        ":runtime",
        "//static",
    ],
)
