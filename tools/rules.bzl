"""C++ rules with the project's warnings."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# Here and not in .bazelrc, so that they also hold in another workspace.
LANGUAGE = [
    "-std=c++20",
    # Same bits: the compiler never fuses a multiply and an add by itself.
    "-ffp-contract=off",
]

_WARNINGS = LANGUAGE + [
    "-Wall",
    "-Wextra",
    "-Werror",
    # Designated initializers leave out fields on purpose.
    "-Wno-missing-field-initializers",
    # Sizes are signed here and unsigned in the standard library.
    "-Wno-sign-compare",
]

# Optimising googletest's macros takes far longer than running them.
_TEST_OPTIONS = _WARNINGS + ["-O0", "-U_FORTIFY_SOURCE"]

# Bazel's default mode would leave the kernels tens of times slower.
_OPTIONS = _WARNINGS + select({Label("//tools:fastbuild"): ["-O2"], "//conditions:default": []})

def lockstep_library(name, copts = [], **kwargs):
    # Ops and back ends register themselves, and a shared library needs every object.
    cc_library(name = name, copts = _OPTIONS + copts, alwayslink = True, linkstatic = True, **kwargs)

def lockstep_binary(name, **kwargs):
    cc_binary(name = name, copts = _OPTIONS, **kwargs)

def lockstep_test(name, deps, srcs = None, size = "small", **kwargs):
    """A googletest program, from NAME.cc unless `srcs` says otherwise."""
    cc_test(
        name = name,
        size = size,
        srcs = srcs or [name + ".cc"],
        copts = _TEST_OPTIONS,
        deps = deps + ["@conda//:gtest"],
        **kwargs
    )

def lockstep_test_library(name, deps, **kwargs):
    """Test cases that several programs link."""
    cc_library(
        name = name,
        testonly = True,
        copts = _TEST_OPTIONS,
        deps = deps + ["@conda//:gtest"],
        alwayslink = True,
        **kwargs
    )

def _linked_libraries_impl(ctx):
    inputs = ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
    out = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(out, "\n".join([str(linked.owner) for linked in inputs]))
    return [DefaultInfo(runfiles = ctx.runfiles([out]))]

linked_libraries = rule(
    doc = "A file that lists every library that linking `library` brings in.",
    implementation = _linked_libraries_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)
