# __SKIP_WORKSPACE_SUFFIX__
# The line above drops Bazel's default repositories, which download rules that nothing here uses.
workspace(name = "lockstep")

load("//third_party:workspace.bzl", "lockstep_workspace")

lockstep_workspace()
