"""Build rules for users of Lockstep."""

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "LANGUAGE")

def lockstep_trainer(name, deps = [], copts = [], **kwargs):
    """A program with all commands and flags of `lockstep`, for a model of your own.

    Args:
      name: Of the program.
      deps: Further libraries.
      copts: Further compiler options.
      **kwargs: As for cc_binary. One of `srcs` or `deps` defines lockstep::MakeTrainerSpec.
    """
    cc_binary(name = name, copts = LANGUAGE + copts, deps = deps + [Label("//:trainer_main")], **kwargs)
