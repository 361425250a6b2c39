load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//:__subpackages__"])

lockstep_library(
    name = "core",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["**/*_test.cc"],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = ["testing.h"],
    ),
    deps = ["@conda//:abseil"],
)

lockstep_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":core",
        "@conda//:gtest",
    ],
)

lockstep_test(
    name = "core_test",
    srcs = glob(["**/*_test.cc"]),
    deps = [":testing"],
)

exports_files(
    ["error.h"],
    visibility = ["//data/parquet:__pkg__"],
)
