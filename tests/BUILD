load("//tools:rules.bzl", "linked_libraries", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tests:__subpackages__"])

lockstep_library(
    name = "modes",
    testonly = True,
    hdrs = [
        "modes.h",
        "op_cases.h",
    ],
    deps = [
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
    data = ["//trainer:lockstep"] + glob(["testdata/**"]),
    deps = [":run"],
) for name in [
    "launch_test",
    "programs_test",
    "resume_test",
]]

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
        "//tools/convert",
        "@python",
    ] + glob(["testdata/**"]),
    deps = [":run"],
)

linked_libraries(
    name = "runtime_deps",
    library = "//:runtime",
)

lockstep_test(
    name = "runtime_test",
    data = [":runtime_deps"] + glob(["testdata/**"]),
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
