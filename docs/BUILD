filegroup(
    name = "docs",
    srcs = glob(["*.md"]),
    visibility = ["//examples:__pkg__"],
)
