load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tools:above_io"])

lockstep_library(
    name = "io",
    srcs = [
        "file.cc",
        "folder_lock.cc",
        "json.cc",
        "manifest.cc",
        "progress.cc",
        "safetensors.cc",
        "sha256.cc",
        "tensorboard.cc",
    ],
    hdrs = [
        "file.h",
        "folder_lock.h",
        "json.h",
        "manifest.h",
        "progress.h",
        "safetensors.h",
        "sha256.h",
        "tensorboard.h",
    ],
    deps = [
        "//core",
        "@conda//:nlohmann_json",
        "@conda//:openssl",
    ],
)

lockstep_library(
    name = "hub",
    srcs = [
        "http.cc",
        "http.h",
        "hub.cc",
    ],
    hdrs = ["hub.h"],
    deps = [
        ":io",
        "@conda//:curl",
    ],
)

lockstep_test(
    name = "io_test",
    srcs = [
        "formats_test.cc",
        "hub_test.cc",
    ],
    deps = [
        ":hub",
        ":io",
        "//core:testing",
    ],
)
