# __SKIP_WORKSPACE_SUFFIX__
# The line above drops Bazel's default repositories, which download rules that nothing here uses.
workspace(name = "lockstep")

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

local_repository(
    name = "platforms",
    path = __embedded_dir__ + "/platforms",
)

local_repository(
    name = "internal_platforms_do_not_use",
    path = __embedded_dir__ + "/platforms",
)

local_config_platform(name = "local_config_platform")

load("@platforms//host:extension.bzl", "host_platform_repo")

host_platform_repo(name = "host_platform")

load("//third_party:workspace.bzl", "lockstep_workspace")

lockstep_workspace()
