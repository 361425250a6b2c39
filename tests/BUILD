load("//tools:rules.bzl", "linked_libraries", "lockstep_binary", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tests:__subpackages__"])

lockstep_library(
    name = "dice",
    testonly = True,
    hdrs = ["dice.h"],
    deps = ["//core"],
)

lockstep_library(
    name = "modes",
    testonly = True,
    hdrs = [
        "modes.h",
        "op_cases.h",
        "random_graphs.h",
    ],
    deps = [
        ":dice",
        "//:library_without_gpus",
        "//core:testing",
    ],
)

[
    lockstep_test(
        name = name,
        deps = [":modes"],
    )
    for name in [
        "amp_test",
        "offload_test",
        "ops_test",
        "recompute_test",
        "speed_features_test",
    ]
]

lockstep_library(
    name = "run",
    testonly = True,
    hdrs = [
        "recipes.h",
        "run.h",
    ],
    data = ["//tests/reference:data"],
    deps = [
        ":dice",
        "//core:testing",
        "//trainer",
    ],
)

[
    lockstep_test(
        name = name,
        size = "large",
        deps = [":run"],
    )
    for name in [
        "command_line_test",
        "limits_test",
        "loading_test",
        "memory_flags_test",
        "plan_test",
        "reference_test",
        "spec_test",
        "tasks_test",
        "same_bits_test",
    ]
]

[lockstep_test(
    name = name,
    size = "large",
    data = [
        ":samples",
        "//trainer:lockstep",
    ],
    deps = [":run"],
) for name in [
    "launch_test",
    "programs_test",
    "resume_test",
]]

lockstep_binary(
    name = "faulty_trainer",
    testonly = True,
    srcs = ["faulty_trainer.cc"],
    deps = ["//trainer:main"],
)

# Its timeouts are short, so it runs alone.
lockstep_test(
    name = "faults_test",
    size = "large",
    srcs = [
        "background.h",
        "faults_test.cc",
    ],
    data = [
        ":faulty_trainer",
        "//:mpirun",
        "//trainer:lockstep",
    ],
    env = {"MPIRUN": "$(rootpath //:mpirun)"},
    tags = ["exclusive"],
    deps = [":run"],
)

lockstep_test(
    name = "overlap_test",
    deps = [
        ":modes",
        "//distributed:testing",
    ],
)

lockstep_test(
    name = "convert_test",
    data = [
        ":samples",
        "//tools/convert",
        "@python",
    ],
    deps = [":run"],
)

linked_libraries(
    name = "runtime_deps",
    library = "//:runtime",
)

lockstep_test(
    name = "runtime_test",
    data = [
        ":runtime_deps",
        ":samples",
    ],
    deps = [
        ":modes",
        "//io",
    ],
)

sh_test(
    name = "dist_test",
    srcs = ["dist_test.sh"],
    data = [
        "//:dist",
        "//tests/reference:data",
    ],
)

filegroup(
    name = "samples",
    srcs = glob(["testdata/**"]),
)
