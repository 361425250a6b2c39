filegroup(
    name = "convert",
    srcs = glob(["*.py"]),
    visibility = ["//tests:__pkg__"],
)
