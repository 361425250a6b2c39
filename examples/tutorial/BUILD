# It names Lockstep as @lockstep, so this folder builds here and as a workspace of its own.
load("@lockstep//:lockstep.bzl", "lockstep_trainer")
load("@rules_cc//cc:defs.bzl", "cc_binary")

lockstep_trainer(
    name = "trainer",
    srcs = ["trainer.cc"],
)

cc_binary(
    name = "serve",
    srcs = ["serve.cc"],
    copts = ["-std=c++20"],
    deps = ["@lockstep//:runtime"],
)

cc_binary(
    name = "own_loop",
    srcs = ["own_loop.cc"],
    copts = ["-std=c++20"],
    deps = ["@lockstep"],
)

sh_test(
    name = "tutorial_test",
    srcs = ["tutorial.sh"],
    args = [
        "$(rootpath :trainer)",
        "$(rootpath :serve)",
    ],
    data = [
        ":serve",
        ":trainer",
    ],
    tags = ["exclusive"],
)

sh_test(
    name = "own_loop_test",
    srcs = ["own_loop.sh"],
    args = [
        "$(rootpath :own_loop)",
        "$(rootpath @lockstep//:mpirun)",
    ],
    data = [
        ":own_loop",
        "@lockstep//:mpirun",
    ],
)
