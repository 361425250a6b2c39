load("//tools:rules.bzl", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tools:above_io"])

lockstep_library(
    name = "reading",
    hdrs = ["reading.h"],
    deps = ["//core"],
)

lockstep_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    deps = [
        "//core",
        "@conda//:utf8proc",
    ],
)

lockstep_library(
    name = "data",
    srcs = [
        "dataset.cc",
        "files/byte_stream.cc",
        "files/cells.cc",
        "files/cells.h",
        "files/conll.cc",
        "files/data_file.cc",
        "files/decoder.cc",
        "files/header.cc",
        "files/header.h",
        "files/json_rows.cc",
        "files/json_rows.h",
        "files/line_reader.cc",
        "files/list_cell.cc",
        "files/numbers.cc",
        "files/parquet_rows.cc",
        "files/parquet_rows.h",
        "files/rows.cc",
        "files/table.cc",
        "files/table.h",
        "files/write_table.cc",
        "packing.cc",
        "sampler.cc",
    ],
    hdrs = [
        "dataset.h",
        "files/byte_stream.h",
        "files/conll.h",
        "files/data_file.h",
        "files/decoder.h",
        "files/line_reader.h",
        "files/list_cell.h",
        "files/numbers.h",
        "files/row_sink.h",
        "files/rows.h",
        "files/write_table.h",
        "packing.h",
        "sampler.h",
    ],
    deps = [
        ":reading",
        ":unicode",
        "//data/parquet",
        "//io",
        "@conda//:iconv",
        "@conda//:zlib",
        "@conda//:zstd",
    ],
)

lockstep_test(
    name = "data_test",
    deps = [
        ":data",
        "//core:testing",
    ],
)
