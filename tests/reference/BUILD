load("//tools:rules.bzl", "lockstep_binary")

filegroup(
    name = "data",
    srcs = glob(["data/**"]),
    visibility = ["//:__subpackages__"],
)

# For compare_hub_models.py.
lockstep_binary(
    name = "probe",
    srcs = ["probe.cc"],
    deps = ["//trainer"],
)

# For compare_chat_templates.py.
lockstep_binary(
    name = "chat_probe",
    srcs = ["chat_probe.cc"],
    deps = ["//data/chat"],
)
