load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tools:above_io"])

lockstep_library(
    name = "jinja",
    srcs = glob(["jinja/*.cc"]),
    hdrs = glob(["jinja/*.h"]),
    visibility = ["//visibility:private"],
    deps = [
        "//data:unicode",
        "//io",
        "@conda//:utf8proc",
    ],
)

lockstep_library(
    name = "chat",
    srcs = [
        "answers.cc",
        "answers.h",
        "chat_template.cc",
        "inputs.cc",
        "inputs.h",
    ],
    hdrs = ["chat_template.h"],
    deps = [
        ":jinja",
        "//data/tokenizer",
        "//io",
    ],
)

lockstep_test(
    name = "chat_test",
    data = ["//tests/reference:data"],
    deps = [
        ":chat",
        "//core:testing",
    ],
)
