filegroup(
    name = "docs",
    srcs = glob([
        "*.md",
        "*.svg",
    ]),
    visibility = [
        "//examples:__subpackages__",
        "//python:__pkg__",
        "//tests:__subpackages__",
        "//tools/dist:__pkg__",
    ],
)
