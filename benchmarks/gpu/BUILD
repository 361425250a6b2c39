# Reports on one step of a `lockstep train` command. All need --config=cuda.
load("//tools:cuda.bzl", "NEEDS_CUDA")
load("//tools:rules.bzl", "lockstep_binary", "lockstep_library")

package(default_visibility = ["//tests/cuda:__pkg__"])

lockstep_library(
    name = "meter",
    srcs = ["meter.cc"],
    hdrs = ["meter.h"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "//kernels/cuda:host",
        "//trainer",
    ],
)

lockstep_binary(
    name = "estimate",
    testonly = True,
    srcs = ["estimate.cc"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":meter",
        "//tests/cuda:pretend_gpus",
    ],
)

# //tests/cuda:on_gpu runs it.
lockstep_library(
    name = "time_kernels",
    srcs = ["time_kernels.cc"],
    hdrs = ["time_kernels.h"],
    target_compatible_with = NEEDS_CUDA,
    deps = [":meter"],
)
