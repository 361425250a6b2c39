load("//tools:rules.bzl", "lockstep_library")

package(default_visibility = ["//tools:above_runtimes"])

# Links no autodiff, model, trainer or MPI code.
lockstep_library(
    name = "serving",
    srcs = [
        "folder.cc",
        "program.cc",
        "service.cc",
    ],
    hdrs = [
        "folder.h",
        "program.h",
        "service.h",
    ],
    deps = [
        "//generation",
        "//static:executor",
        "//static:serialize",
    ],
)

lockstep_library(
    name = "save",
    srcs = ["save.cc"],
    hdrs = ["save.h"],
    deps = [
        ":serving",
        "//static",
    ],
)
