load("//tools:cuda.bzl", "NEEDS_CUDA", "cuda_objects")
load("//tools:rules.bzl", "lockstep_library")

package(default_visibility = ["//tools:above_kernels"])

exports_files(glob(["*.cu"]))

# All that runs on the host. It names no library, so that tests can put doubles in their place.
lockstep_library(
    name = "host",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    target_compatible_with = NEEDS_CUDA,
    textual_hdrs = glob(["*.cuh"]),
    deps = [
        "//core",
        "//kernels",
        "@cuda//:headers",
    ],
)

cuda_objects(
    name = "objects",
    srcs = glob(["*.cu"]),
    target_compatible_with = NEEDS_CUDA,
    deps = [":host"],
)

filegroup(
    name = "ptxas_reports",
    srcs = [":objects"],
    output_group = "reports",
    target_compatible_with = NEEDS_CUDA,
)

lockstep_library(
    name = "cuda",
    srcs = [":objects"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":host",
        "@cuda//:libraries",
    ],
)
