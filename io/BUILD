load("//tools:rules.bzl", "lockstep_library", "lockstep_test", "proto_sources")

package(default_visibility = ["//tools:above_io"])

lockstep_library(
    name = "io",
    srcs = [
        "file.cc",
        "folder_lock.cc",
        "json.cc",
        "manifest.cc",
        "markdown.cc",
        "own_files.cc",
        "plot.cc",
        "progress.cc",
        "safetensors.cc",
        "sha256.cc",
        "staged_files.cc",
    ],
    hdrs = [
        "file.h",
        "folder_lock.h",
        "json.h",
        "manifest.h",
        "markdown.h",
        "notes_once.h",
        "own_files.h",
        "plot.h",
        "progress.h",
        "safetensors.h",
        "sha256.h",
        "staged_files.h",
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
        "hub/download.cc",
        "hub/download.h",
        "hub/http.cc",
        "hub/http.h",
        "hub/hub.cc",
        "hub/settings.cc",
    ],
    hdrs = [
        "hub/hub.h",
        "hub/settings.h",
    ],
    deps = [
        ":io",
        "@conda//:curl",
        "@conda//:glog",
    ],
)

proto_sources(name = "event_proto")

lockstep_library(
    name = "logs",
    srcs = [
        "debug_log.cc",
        "event.pb.cc",
        "event.pb.h",
        "tensorboard.cc",
    ],
    hdrs = [
        "debug_log.h",
        "tensorboard.h",
    ],
    deps = [
        ":io",
        "@conda//:glog",
        "@conda//:protobuf",
    ],
)

lockstep_test(
    name = "io_test",
    srcs = [
        "formats_test.cc",
        "hub/hub_test.cc",
    ],
    deps = [
        ":hub",
        ":logs",
        "//core:testing",
    ],
)

exports_files(
    ["json.h"],
    visibility = ["//data/parquet:__pkg__"],
)
