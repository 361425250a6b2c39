load("//tools:rules.bzl", "lockstep_library")

# Apart from //ops, so that only its two users see the header.
lockstep_library(
    name = "watch",
    hdrs = ["kernel_watcher.h"],
    visibility = [
        "//ops:__pkg__",
        "//trainer:__pkg__",
    ],
)
