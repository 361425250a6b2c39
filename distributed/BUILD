load("//tools:cuda.bzl", "NEEDS_CUDA", "if_cuda")
load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tools:above_distributed"])

# Links no MPI.
lockstep_library(
    name = "distributed",
    srcs = [
        "activity.cc",
        "buckets.cc",
        "host.cc",
        "mesh.cc",
        "ordered_sums.cc",
        "schedule.cc",
        "stream.cc",
        "waiting.cc",
    ],
    hdrs = [
        "activity.h",
        "buckets.h",
        "communicator.h",
        "host.h",
        "mesh.h",
        "ordered_sums.h",
        "pipeline_schedule.h",
        "rehearsal.h",
        "schedule.h",
        "shards.h",
        "stream.h",
        "waiting.h",
    ],
    deps = [
        "//core",
        "//kernels",
    ],
)

lockstep_library(
    name = "mpi",
    srcs = [
        "board.cc",
        "heartbeat.cc",
        "heartbeat.h",
        "launch.cc",
        "launcher_errors.cc",
        "launcher_errors.h",
        "mpi_calls.cc",
        "mpi_calls.h",
        "mpi_communicator.cc",
        "mpi_world.cc",
        "processes.h",
        "stop_signals.cc",
        "stuck_launcher.cc",
        "stuck_launcher.h",
        "supervisor.cc",
        "supervisor.h",
    ],
    hdrs = [
        "board.h",
        "launch.h",
        "mpi_communicator.h",
        "mpi_world.h",
        "stop_signals.h",
    ],
    deps = [
        ":distributed",
        "@conda//:mpi",
    ],
)

lockstep_library(
    name = "nccl",
    srcs = ["nccl_communicator.cc"],
    hdrs = ["nccl_communicator.h"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":distributed",
        "//kernels/cuda:host",
    ],
)

# What a program that trains links for GPUs, if anything.
lockstep_library(
    name = "gpus",
    deps = if_cuda([
        ":nccl",
        "//kernels/cuda",
    ]),
)

lockstep_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [":distributed"],
)

lockstep_test(
    name = "distributed_test",
    deps = [
        ":testing",
        "//core:testing",
    ],
)
