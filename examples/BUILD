load("//tools:rules.bzl", "lockstep_binary")

PROGRAMS = [
    "data_parallel",
    "little_memory",
    "model_parallel",
    "own_model",
    "own_op",
    "own_trainer",
]

[
    lockstep_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = ["//:trainer" if name == "own_trainer" else "//:lockstep"],
    )
    for name in PROGRAMS + [
        "fine_tune",
        "lora",
    ]
]

[
    sh_test(
        name = name + "_test",
        size = "small",
        srcs = [name],
    )
    for name in PROGRAMS
]

sh_test(
    name = "fine_tune_test",
    size = "small",
    srcs = ["fine_tune"],
    args = [
        "tests/reference/data/models/bert_masked_lm",
        "tuned",
        "tests/reference/data/letters.json",
    ],
    data = ["//tests/reference:data"],
)

sh_test(
    name = "lora_test",
    size = "small",
    srcs = ["lora"],
    args = [
        "tests/reference/data/models/llama",
        "adapter",
        "tests/reference/data/letters.json",
    ],
    data = ["//tests/reference:data"],
)

lockstep_binary(
    name = "serve_many",
    srcs = ["serve_many.cc"],
    deps = ["//:runtime"],
)

sh_test(
    name = "serve_many_test",
    size = "small",
    srcs = ["serve_many"],
    args = [
        "tests/testdata/program_v2/int4",
        "the",
        "small",
    ],
    data = ["//tests:samples"],
)

TINY_GPT_DATA = [
    "tiny_gpt_config.json",
    "//trainer:lockstep",
]

sh_binary(
    name = "tiny_gpt",
    srcs = ["tiny_gpt.sh"],
    data = TINY_GPT_DATA,
)

sh_test(
    name = "tiny_gpt_test",
    size = "small",
    srcs = ["tiny_gpt.sh"],
    args = ["--max_steps=5"],
    data = TINY_GPT_DATA,
)
