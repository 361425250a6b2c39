load("//tools:rules.bzl", "linked_libraries", "lockstep_library", "lockstep_test", "proto_sources")

package(default_visibility = [
    "//static:__subpackages__",
    "//tools:above_runtimes",
])

lockstep_library(
    name = "program",
    srcs = [
        "ir/parser.cc",
        "ir/printer.cc",
        "ir/verifier.cc",
        "pipeline/messages.cc",
    ],
    hdrs = [
        "ir/program.h",
        "ir/text.h",
        "ir/verifier.h",
        "pipeline/messages.h",
    ],
    deps = ["//ops"],
)

proto_sources(name = "program_proto")

lockstep_library(
    name = "serialize",
    srcs = [
        "ir/serialize.cc",
        "ir/upgraders.cc",
        "program.pb.cc",
        "program.pb.h",
    ],
    hdrs = [
        "ir/serialize.h",
        "ir/upgraders.h",
    ],
    deps = [
        ":program",
        "@conda//:protobuf",
    ],
)

# Links no autodiff.
lockstep_library(
    name = "executor",
    srcs = [
        "exec/executor.cc",
        "exec/memory_plan.cc",
        "pipeline/jobs.cc",
        "pipeline/pipeline.cc",
    ],
    hdrs = [
        "exec/executor.h",
        "exec/memory_plan.h",
        "pipeline/jobs.h",
        "pipeline/pipeline.h",
    ],
    deps = [
        ":program",
        "@conda//:glog",
    ],
)

lockstep_library(
    name = "static",
    srcs = [
        "compile.cc",
        "exec/footprint.cc",
        "ir/graphviz.cc",
        "lowering.cc",
        "pass_manager.cc",
        "stages.cc",
        "tracer.cc",
    ],
    hdrs = [
        "compile.h",
        "exec/footprint.h",
        "ir/graphviz.h",
        "lowering.h",
        "pass_manager.h",
        "stages.h",
        "tracer.h",
    ],
    deps = [
        ":executor",
        ":program",
        "//ops/sums",
        "//parallel",
        "//static/passes",
    ],
)

linked_libraries(
    name = "executor_deps",
    library = ":executor",
)

lockstep_test(
    name = "static_test",
    srcs = [
        "compile_test.cc",
        "ir/program_test.cc",
    ],
    data = [
        ":executor_deps",
        ":samples",
    ],
    deps = [
        ":serialize",
        ":static",
        "//core:testing",
    ],
)

filegroup(
    name = "samples",
    srcs = glob(["testdata/*"]),
)
