load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "tokenizer",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = [
            "*_test.cc",
            "pattern.h",
            "tokenizer.h",
        ],
    ),
    hdrs = [
        "pattern.h",
        "tokenizer.h",
    ],
    visibility = ["//tools:above_io"],
    deps = [
        "//data:reading",
        "//data:unicode",
        "//io",
        "@conda//:pcre2",
        "@conda//:protobuf",
        "@conda//:sentencepiece",
    ],
)

lockstep_test(
    name = "tokenizer_test",
    data = ["//tests/reference:data"],
    deps = [
        ":tokenizer",
        "//core:testing",
    ],
)
