load("//tools:rules.bzl", "lockstep_library", "lockstep_test")
load(":targets.bzl", "HIGHWAY_DEFINES")

lockstep_library(
    name = "cpu",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["*_test.cc"],
    ) + [
        "install.h",
        "loops.h",
        "products/flush_subnormals.h",
        "products/pieces.h",
    ],
    hdrs = [
        "inference/amx_blocks.h",
        "inference/block_unit.h",
        "inference/blocks.h",
        "inference/cached_attention.h",
        "isa.h",
        "products/amx_unit.h",
        "products/patch.h",
        "products/unit.h",
        "quantize.h",
    ],
    local_defines = HIGHWAY_DEFINES,
    # Highway has each source include itself, once for each target.
    merge_sources = False,
    textual_hdrs = glob(
        [
            "**/*-inl.h",
            "**/*.cc",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//tools:above_kernels"],
    deps = [
        "//core",
        "//kernels:interface",
        "@conda//:highway",
    ],
)

lockstep_test(
    name = "kernels_test",
    srcs = glob(["*_test.cc"]) + ["products/unit_models.h"],
    deps = [
        ":cpu",
        "//kernels:test_suite",
    ],
)
