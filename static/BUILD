load("//tools:rules.bzl", "linked_libraries", "lockstep_library", "lockstep_test")

package(default_visibility = [
    "//static:__subpackages__",
    "//tools:above_runtimes",
])

lockstep_library(
    name = "program",
    srcs = [
        "messages.cc",
        "parser.cc",
        "printer.cc",
        "verifier.cc",
    ],
    hdrs = [
        "messages.h",
        "program.h",
        "text.h",
        "verifier.h",
    ],
    deps = ["//ops"],
)

genrule(
    name = "program_proto_sources",
    srcs = ["program.proto"],
    outs = [
        "program.pb.cc",
        "program.pb.h",
    ],
    # From Lockstep's root, which in another workspace is not the working folder.
    cmd = "$(location @conda//:protoc) -I$$(dirname $$(dirname $<)) --cpp_out=$(RULEDIR)/.. $<",
    tools = ["@conda//:protoc"],
)

lockstep_library(
    name = "serialize",
    srcs = [
        "program.pb.cc",
        "program.pb.h",
        "serialize.cc",
    ],
    hdrs = ["serialize.h"],
    deps = [
        ":program",
        "@conda//:protobuf",
    ],
)

# Links no autodiff.
lockstep_library(
    name = "executor",
    srcs = [
        "executor.cc",
        "memory_plan.cc",
        "pipeline.cc",
        "pipeline_jobs.cc",
    ],
    hdrs = [
        "executor.h",
        "memory_plan.h",
        "pipeline.h",
        "pipeline_jobs.h",
    ],
    deps = [":program"],
)

lockstep_library(
    name = "static",
    srcs = [
        "compile.cc",
        "footprint.cc",
        "graphviz.cc",
        "lowering.cc",
        "pass_manager.cc",
        "stages.cc",
        "tracer.cc",
    ],
    hdrs = [
        "compile.h",
        "footprint.h",
        "graphviz.h",
        "lowering.h",
        "pass_manager.h",
        "stages.h",
        "tracer.h",
    ],
    deps = [
        ":executor",
        ":program",
        "//ops/autodiff",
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
        "program_test.cc",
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
