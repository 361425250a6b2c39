"""C++ rules with the project's warnings."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    # Designated initializers leave out fields on purpose.
    "-Wno-missing-field-initializers",
    # Sizes are signed here and unsigned in the standard library.
    "-Wno-sign-compare",
]

def lockstep_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _WARNINGS + copts, **kwargs)

def lockstep_binary(name, **kwargs):
    cc_binary(name = name, copts = _WARNINGS, **kwargs)

def lockstep_test(name, deps, srcs = None, size = "small", **kwargs):
    """A googletest program, from NAME.cc unless `srcs` says otherwise."""
    cc_test(
        name = name,
        size = size,
        srcs = srcs or [name + ".cc"],
        # Optimising googletest's macros takes far longer than running them.
        copts = _WARNINGS + ["-O0", "-U_FORTIFY_SOURCE"],
        deps = deps + ["@conda//:gtest"],
        **kwargs
    )
