load("//tools:rules.bzl", "lockstep_binary")

lockstep_binary(
    name = "own_model",
    srcs = ["own_model.cc"],
    deps = ["//:lockstep"],
)

sh_test(
    name = "own_model_test",
    size = "small",
    srcs = [":own_model"],
)

TINY_GPT_DATA = [
    "tiny_gpt_config.json",
    "//docs",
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
