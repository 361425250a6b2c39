load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "cpu",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + [
        "install.h",
        "loops.h",
    ],
    hdrs = ["isa.h"],
    # AVX-512, AVX2 and the baseline. Each further target would add as much again to the build.
    local_defines = [
        "HWY_DISABLED_TARGETS='~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON|HWY_NEON_WITHOUT_AES|HWY_EMU128)'",
    ],
    # Highway has each source include itself, once for each target.
    textual_hdrs = glob(
        [
            "*-inl.h",
            "*.cc",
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
    srcs = glob(["*_test.cc"]) + ["testing.h"],
    deps = [
        ":cpu",
        "//core:testing",
    ],
)
