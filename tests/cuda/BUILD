# The CUDA back end's tests. The same cases run on doubles of the GPU, and on a real one if there is
# one. All of them need --config=cuda.
load("//tools:cuda.bzl", "NEEDS_CUDA")
load("//tools:rules.bzl", "lockstep_binary", "lockstep_library", "lockstep_test", "lockstep_test_library")
load(":harness.bzl", "SANITIZE", "harness_kernels")

lockstep_library(
    name = "doubles",
    testonly = True,
    srcs = glob([
        "doubles/*.cc",
        "harness/*.cc",
    ]),
    hdrs = glob([
        "doubles/*.h",
        "harness/*.h",
    ]),
    linkopts = SANITIZE,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "//core",
        "//io",
        "@cuda//:headers",
    ],
)

harness_kernels(
    name = "pretend_gpus",
    sources = [
        "attention",
        "copies",
        "decode",
        "elementwise",
        "gradient_sum",
        "indexing",
        "norms",
        "plain_product",
        "reduce",
        "softmax",
        "update",
    ],
    target_compatible_with = NEEDS_CUDA,
    visibility = ["//benchmarks/gpu:__pkg__"],
    deps = [
        ":doubles",
        "//distributed:nccl",
    ],
)

lockstep_test_library(
    name = "cases",
    srcs = [
        "kernels_test.cc",
        "ops_test.cc",
        "training_test.cc",
    ],
    hdrs = ["testing.h"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "//:library_without_gpus",
        "//distributed:nccl",
        "//distributed:testing",
        "//kernels:test_suite",
        "//tests:modes",
        "//tests:run",
    ],
)

lockstep_binary(
    name = "lockstep_on_doubles",
    testonly = True,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":pretend_gpus",
        "//trainer:builtin_main",
    ],
)

lockstep_test(
    name = "on_doubles",
    size = "large",
    srcs = ["doubles_test.cc"],
    data = [":lockstep_on_doubles"],
    env = {"LOCKSTEP_PROGRAM": "$(rootpath :lockstep_on_doubles)"},
    tags = ["exclusive"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":cases",
        ":pretend_gpus",
    ],
)

lockstep_binary(
    name = "on_gpu",
    testonly = True,
    srcs = ["on_gpu.cc"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":cases",
        "//benchmarks/gpu:time_kernels",
        "//distributed:gpus",
    ],
)

# Bazel counts a skipped case as passed, so without --config=gpu the whole target is skipped.
sh_test(
    name = "gpu_test",
    size = "large",
    srcs = ["gpu_test.sh"],
    args = ["$(rootpath :on_gpu)"],
    data = [
        ":on_gpu",
        "//trainer:lockstep",
    ],
    env = {"LOCKSTEP_PROGRAM": "$(rootpath //trainer:lockstep)"},
    env_inherit = ["CUDA_VISIBLE_DEVICES"],
    # Its result depends on the machine, and a sandbox may hide the GPUs.
    tags = [
        "external",
        "local",
    ],
    target_compatible_with = select({
        "//tools:gpu": [],
        "//conditions:default": ["//tools:never"],
    }),
)

lockstep_test(
    name = "build_test",
    size = "medium",
    data = [
        ":bundle",
        "//kernels/cuda:ptxas_reports",
        "//trainer:lockstep",
    ],
    target_compatible_with = NEEDS_CUDA,
    deps = ["//tests:run"],
)

lockstep_test(
    name = "counts_test",
    size = "medium",
    data = ["//benchmarks/gpu:estimate"],
    target_compatible_with = NEEDS_CUDA,
    deps = ["//tests:run"],
)

genrule(
    name = "bundle",
    testonly = True,
    srcs = [
        "check.sh",
        ":on_gpu",
        "//benchmarks:peers.py",
        "//benchmarks:workloads.py",
        "//trainer:lockstep",
    ],
    outs = ["lockstep-gpu-check.tar.gz"],
    cmd = "$(location make_bundle.sh) $@ $(location //tools/dist:relocate.sh) $(location @conda//:mpirun) $(SRCS)",
    target_compatible_with = NEEDS_CUDA,
    tools = [
        "make_bundle.sh",
        "//tools/dist:relocate.sh",
        "@conda//:mpirun",
    ],
)
