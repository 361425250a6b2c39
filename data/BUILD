load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tools:above_io"])

lockstep_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    deps = [
        "//core",
        "@conda//:utf8proc",
    ],
)

lockstep_library(
    name = "data",
    srcs = [
        "dataset.cc",
        "json_rows.cc",
        "json_rows.h",
        "line_reader.cc",
        "rows.cc",
        "sampler.cc",
        "table.cc",
        "table.h",
    ],
    hdrs = [
        "dataset.h",
        "line_reader.h",
        "rows.h",
        "sampler.h",
    ],
    deps = [
        ":unicode",
        "//io",
    ],
)

lockstep_test(
    name = "data_test",
    deps = [
        ":data",
        "//core:testing",
    ],
)
