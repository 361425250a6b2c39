# The layers. A folder's targets are visible to the group named after it: the folders above.

package_group(
    name = "above_trainer",
    packages = [
        "//",
        "//benchmarks/...",
        "//examples/...",
        "//python",
        "//tests/...",
        "//tools/dist",
        "//trainer/...",
    ],
)

package_group(
    name = "above_models",
    includes = [":above_trainer"],
    packages = ["//models/..."],
)

package_group(
    name = "above_runtimes",
    includes = [":above_models"],
    packages = [
        "//generation/...",
        "//nn/...",
        "//runtime/...",
        "//serving/...",
    ],
)

package_group(
    name = "above_amp",
    includes = [":above_runtimes"],
    packages = [
        "//eager/...",
        "//static/...",
    ],
)

package_group(
    name = "above_ops",
    includes = [":above_amp"],
    packages = [
        "//amp/...",
        "//ops/...",
        "//parallel/...",
    ],
)

package_group(
    name = "above_distributed",
    includes = [":above_ops"],
    packages = ["//distributed/..."],
)

package_group(
    name = "above_kernels",
    includes = [":above_distributed"],
    packages = ["//kernels/..."],
)

package_group(
    name = "above_io",
    includes = [":above_kernels"],
    packages = [
        "//data/...",
        "//io/...",
    ],
)

config_setting(
    name = "cuda",
    define_values = {"lockstep_cuda": "true"},
    visibility = ["//visibility:public"],
)

config_setting(
    name = "gpu",
    define_values = {"lockstep_gpu": "true"},
    visibility = ["//tests/cuda:__pkg__"],
)

constraint_setting(name = "impossible")

# No platform has it.
constraint_value(
    name = "never",
    constraint_setting = ":impossible",
    visibility = ["//visibility:public"],
)

config_setting(
    name = "fastbuild",
    values = {"compilation_mode": "fastbuild"},
    visibility = ["//visibility:public"],
)
