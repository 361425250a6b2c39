load("//tools:cuda.bzl", "NEEDS_CUDA", "if_cuda")
load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tools:above_distributed"])

# Links no MPI.
lockstep_library(
    name = "distributed",
    srcs = [
        "buckets.cc",
        "health/activity.cc",
        "health/waiting.cc",
        "host.cc",
        "mesh.cc",
        "ordered_sums.cc",
        "schedule.cc",
        "stream.cc",
        "swap.cc",
    ],
    hdrs = [
        "axes.h",
        "buckets.h",
        "communicator.h",
        "dry_run.h",
        "health/activity.h",
        "health/waiting.h",
        "host.h",
        "mesh.h",
        "ordered_sums.h",
        "pipeline_schedule.h",
        "schedule.h",
        "shards.h",
        "stream.h",
        "swap.h",
    ],
    deps = [
        "//core",
        "//kernels",
        "@conda//:glog",
    ],
)

lockstep_library(
    name = "mpi",
    srcs = [
        "health/board.cc",
        "health/heartbeat.cc",
        "health/heartbeat.h",
        "launch/error_streams.cc",
        "launch/error_streams.h",
        "launch/launch.cc",
        "launch/processes.h",
        "launch/stop_signals.cc",
        "launch/stuck_launcher.cc",
        "launch/stuck_launcher.h",
        "launch/supervisor.cc",
        "launch/supervisor.h",
        "mpi_world.cc",
        "transport/mpi_calls.cc",
        "transport/mpi_calls.h",
        "transport/mpi_communicator.cc",
    ],
    hdrs = [
        "health/board.h",
        "launch/launch.h",
        "launch/stop_signals.h",
        "mpi_world.h",
        "transport/mpi_communicator.h",
    ],
    deps = [
        ":distributed",
        "@conda//:mpi",
    ],
)

lockstep_library(
    name = "nccl",
    srcs = ["transport/nccl_communicator.cc"],
    hdrs = ["transport/nccl_communicator.h"],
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
