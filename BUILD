# All that users may depend on, with //trainer:lockstep and lockstep.bzl.
load("//tools:cuda.bzl", "if_cuda")
load("//tools:public.bzl", "LIBRARY_HEADERS", "RUNTIME_HEADERS", "TRAINER_HEADERS", "public_library")
load("//tools:rules.bzl", "lockstep_library")

package(default_visibility = ["//visibility:public"])

# A test runs its Python code.
exports_files(
    ["README.md"],
    visibility = ["//python:__pkg__"],
)

# Loads and runs programs. It links no autodiff, model, trainer or MPI code.
public_library(
    name = "runtime",
    hdrs = ["lockstep_runtime.h"],
    exports = RUNTIME_HEADERS,
    deps = ["//runtime:program"] + if_cuda(["//kernels/cuda"]),
)

# For programs with their own model and loop.
public_library(
    name = "lockstep",
    hdrs = [
        "lockstep.h",
        "lockstep_runtime.h",
    ],
    exports = LIBRARY_HEADERS,
    deps = [
        ":library_without_gpus",
        "//distributed:gpus",
    ],
)

# That, and the Trainer class.
public_library(
    name = "trainer",
    hdrs = [
        "lockstep.h",
        "lockstep_runtime.h",
        "lockstep_trainer.h",
    ],
    exports = TRAINER_HEADERS,
    deps = [
        ":lockstep",
        "//trainer",
    ],
)

# That, and the main function of a lockstep_trainer.
public_library(
    name = "trainer_main",
    hdrs = [":trainer"],
    deps = [
        ":trainer",
        "//trainer:main",
    ],
)

# For tests, which may link doubles in their place, and see private headers.
lockstep_library(
    name = "library_without_gpus",
    hdrs = [
        "lockstep.h",
        "lockstep_runtime.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//distributed:mpi",
        "//eager",
        "//models:public",
        "//nn",
        "//runtime:save",
        "//static",
    ],
)

alias(
    name = "dist",
    actual = "//tools/dist",
)

# The launcher of the MPI library that programs link.
alias(
    name = "mpirun",
    actual = "@conda//:mpirun",
)
