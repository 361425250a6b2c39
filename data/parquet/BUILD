load("//tools:rules.bzl", "lockstep_binary", "lockstep_library")

lockstep_binary(
    name = "reader.so",
    srcs = [
        "reader.cc",
        "reader.h",
        "//core:error.h",
        "//io:json.h",
    ],
    linkshared = True,
    deps = ["@conda//:parquet"],
)

# The library's bytes, as C++.
genrule(
    name = "stored_reader",
    srcs = [":reader.so"],
    outs = ["stored_reader.cc"],
    cmd = "$(location store.sh) $(location @conda//:patchelf) $< >$@",
    tools = [
        "store.sh",
        "@conda//:patchelf",
    ],
)

lockstep_library(
    name = "parquet",
    srcs = ["stored_reader.cc"],
    hdrs = ["reader.h"],
    visibility = ["//data:__pkg__"],
    deps = ["//io"],
)
