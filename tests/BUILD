load("//tools:rules.bzl", "linked_libraries", "lockstep_binary", "lockstep_library", "lockstep_test")

package(default_visibility = ["//tests:__subpackages__"])

lockstep_library(
    name = "dice",
    testonly = True,
    hdrs = ["support/dice.h"],
    deps = ["//core"],
)

lockstep_library(
    name = "modes",
    testonly = True,
    hdrs = [
        "support/modes.h",
        "support/op_cases.h",
        "support/random_graphs.h",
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
        srcs = ["library/%s.cc" % name],
        data = ["//static:samples"],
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
        "support/chat.h",
        "support/encoder_recipes.h",
        "support/recipes.h",
        "support/run.h",
        "support/weights_hash.h",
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
        "experts_test",
        "limits_test",
        "loading_test",
        "memory_flags_test",
        "plan_test",
        "reference_test",
        "spec_test",
        "tasks_test",
        "same_bits_test",
        "any_cpu_test",
        "unpadded_test",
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
    "rows_test",
    "saved_model_test",
    "steps_test",
]]

lockstep_test(
    name = "chat_test",
    size = "large",
    srcs = [
        "chat_rows_test.cc",
        "chat_test.cc",
        "dpo_test.cc",
    ],
    data = ["//trainer:lockstep"],
    deps = [":run"],
)

lockstep_test(
    name = "generation_test",
    size = "large",
    srcs = [
        "generation_test.cc",
        "quantize_test.cc",
    ],
    data = [":samples"],
    deps = [":run"],
)

lockstep_test(
    name = "serving_test",
    size = "medium",
    srcs = ["library/serving_test.cc"],
    data = [":samples"],
    deps = [
        "//:runtime",
        "//core:testing",
        "//io",
    ],
)

lockstep_test(
    name = "everyday_jobs_test",
    size = "large",
    srcs = [
        "encoder_tasks_test.cc",
        "file_formats_test.cc",
        "pasted_commands_test.cc",
        "quality_test.cc",
        "support/small_bert.h",
    ],
    deps = [":run"],
)

lockstep_test(
    name = "safe_files_test",
    size = "large",
    srcs = [
        "cut_saves_test.cc",
        "safe_files_test.cc",
        "support/cuts.cc",
        "support/cuts.h",
    ],
    data = [":samples"],
    deps = [
        ":run",
        "//models:public",
        "//serving:save",
    ],
)

lockstep_binary(
    name = "faulty_trainer",
    testonly = True,
    srcs = ["support/faulty_trainer.cc"],
    deps = ["//trainer:main"],
)

# Its timeouts are short, so it runs alone.
lockstep_test(
    name = "faults_test",
    size = "large",
    srcs = [
        "faults_test.cc",
        "support/background.h",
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
    srcs = ["library/overlap_test.cc"],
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
    srcs = ["library/runtime_test.cc"],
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

lockstep_test(
    name = "model_folder_test",
    size = "large",
    srcs = [
        "families_test.cc",
        "folder_keys_test.cc",
        "model_folder_test.cc",
    ],
    data = [":samples"],
    deps = [":run"],
)

lockstep_test(
    name = "lora_test",
    size = "large",
    srcs = [
        "adapter_files_test.cc",
        "library/lora_test.cc",
        "lora_test.cc",
    ],
    data = [":samples"],
    deps = [
        ":modes",
        ":run",
    ],
)

lockstep_test(
    name = "gguf_test",
    srcs = [
        "gguf_test.cc",
        "support/gguf_reader.h",
    ],
    deps = [":run"],
)

lockstep_test(
    name = "pretrained_model_test",
    deps = [
        ":modes",
        ":run",
    ],
)

lockstep_test(
    name = "frozen_test",
    size = "large",
    srcs = [
        "frozen_test.cc",
        "library/frozen_weights_test.cc",
    ],
    data = [":samples"],
    deps = [
        ":modes",
        ":run",
    ],
)

filegroup(
    name = "samples",
    srcs = glob(["testdata/**"]),
    visibility = ["//:__subpackages__"],
)
