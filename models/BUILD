load("//tools:rules.bzl", "lockstep_library")

package(default_visibility = ["//tools:above_trainer"])

WEIGHT_FILES = [
    "hf/weight_files.cc",
    "hf/weight_files.h",
]

lockstep_library(
    name = "weight_files",
    srcs = WEIGHT_FILES[:1],
    hdrs = WEIGHT_FILES[1:],
    deps = [
        "//io:hub",
        "//ops",
    ],
)

# Each folder uses only those before it: transformer/, heads/, families/, hf/.
lockstep_library(
    name = "models",
    srcs = glob(
        ["*/*.cc"],
        exclude = WEIGHT_FILES + ["gguf/*"],
    ),
    hdrs = ["head.h"] + glob(
        ["*/*.h"],
        exclude = WEIGHT_FILES + ["gguf/*"],
    ),
    deps = [
        ":weight_files",
        "//data/tokenizer",
        "//generation",
        "//io",
        "//nn",
    ],
)

lockstep_library(
    name = "gguf",
    srcs = glob(["gguf/*.cc"]),
    hdrs = glob(["gguf/*.h"]),
    deps = [
        ":models",
        "//data:unicode",
        "//data/chat",
        "//generation",
    ],
)

# What only a user's own loop calls.
lockstep_library(
    name = "public",
    srcs = [
        "pretrained_model.cc",
        "save_weights.cc",
    ],
    hdrs = [
        "pretrained_model.h",
        "save_weights.h",
    ],
    deps = [
        ":models",
        "//serving",
    ],
)
