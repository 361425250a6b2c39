# The examples of the first release, built as a user builds them. Never edit them: they stand for the
# programs that users have written, which must keep working.
load("@lockstep//:lockstep.bzl", "lockstep_trainer")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# Only the examples' own code is unoptimized, to save time.
COPTS = [
    "-std=c++20",
    "-O0",
    "-U_FORTIFY_SOURCE",
]

cc_library(
    name = "headers",
    srcs = ["headers.cc"],
    copts = COPTS,
    deps = ["@lockstep//:trainer"],
)

[
    cc_test(
        name = name,
        size = "small",
        srcs = [name + ".cc"],
        copts = COPTS,
        deps = ["@lockstep//:trainer" if name == "own_trainer" else "@lockstep"],
    )
    for name in [
        "data_parallel",
        "little_memory",
        "model_parallel",
        "own_model",
        "own_op",
        "own_trainer",
    ]
]

lockstep_trainer(
    name = "trainer",
    srcs = ["trainer.cc"],
    copts = COPTS,
)

[
    cc_binary(
        name = name,
        srcs = [name + ".cc"],
        copts = COPTS,
        deps = [library],
    )
    for name, library in [
        ("own_loop", "@lockstep"),
        ("serve", "@lockstep//:runtime"),
    ]
]

[
    sh_test(
        name = name + "_test",
        srcs = [name + ".sh"],
        args = ["$(rootpath %s)" % program for program in programs],
        data = programs,
    )
    for name, programs in [
        (
            "own_loop",
            [
                ":own_loop",
                "@lockstep//:mpirun",
            ],
        ),
        (
            "tutorial",
            [
                ":trainer",
                ":serve",
            ],
        ),
    ]
]
