load("//tools:rules.bzl", "lockstep_library")

lockstep_library(
    name = "model",
    srcs = [
        "causal_model.cc",
        "config.cc",
        "kv_cache.cc",
        "sequence.cc",
    ],
    hdrs = [
        "causal_model.h",
        "config.h",
        "kv_cache.h",
        "model.h",
        "sequence.h",
    ],
    visibility = ["//tools:above_models"],
    deps = [
        "//io",
        "//nn",
        "//runtime:text",
    ],
)

lockstep_library(
    name = "weight_files",
    srcs = [
        "save_weights.cc",
        "weight_files.cc",
    ],
    hdrs = [
        "save_weights.h",
        "weight_files.h",
    ],
    visibility = ["//tools:above_trainer"],
    deps = [
        "//io:hub",
        "//ops",
    ],
)

lockstep_library(
    name = "models",
    srcs = ["pretrained.cc"],
    hdrs = ["pretrained.h"],
    visibility = ["//tools:above_trainer"],
    deps = [
        ":model",
        ":weight_files",
        "//data/tokenizer",
        "//models/ernie",
        "//models/gpt2",
        "//models/llama",
        "//models/t5",
    ],
)
