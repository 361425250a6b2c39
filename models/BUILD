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
    ],
)

lockstep_library(
    name = "models",
    srcs = [
        "pretrained.cc",
        "weight_files.cc",
    ],
    hdrs = [
        "pretrained.h",
        "weight_files.h",
    ],
    visibility = ["//tools:above_trainer"],
    deps = [
        ":model",
        "//data/tokenizer",
        "//io:hub",
        "//models/ernie",
        "//models/gpt2",
        "//models/llama",
        "//models/t5",
    ],
)
