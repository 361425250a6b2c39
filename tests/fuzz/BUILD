load("//tools:rules.bzl", "lockstep_binary", "lockstep_library", "lockstep_test")

lockstep_library(
    name = "targets",
    testonly = True,
    srcs = ["targets.cc"],
    hdrs = ["targets.h"],
    data = [
        "//static:samples",
        "//tests:samples",
        "//tests/reference:data",
    ],
    deps = [
        "//data",
        "//data/chat",
        "//data/tokenizer",
        "//models",
        "//nn",
        "//static:serialize",
        "//trainer:checkpoint",
    ],
)

lockstep_test(
    name = "fuzz_test",
    deps = [
        ":targets",
        "//core:testing",
        "//tests:dice",
    ],
)

# It needs Clang, which run.sh brings.
lockstep_binary(
    name = "fuzzer",
    testonly = True,
    srcs = ["fuzzer.cc"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":targets"],
)
