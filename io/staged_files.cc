// A rename replaces only one name. So for the moment of the switch, each file becomes a symbolic
// link through `now`, in the work folder, which one rename turns from `old` to `new`. Then the
// links give way to the files. No rename trades a folder for a link, so a subfolder is absent for
// a moment on each side of the switch, and Recover puts it back.
#include "io/staged_files.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>

#include "core/status.h"
#include "io/file.h"
#include "io/own_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kOld[] = "old";
constexpr char kNew[] = "new";
constexpr char kNow[] = "now";
constexpr char kSpare[] = "spare";  // A link is made here, and renamed to its place.

std::string ThroughNow(const std::string& name) {
  return fs::path(StagedFiles::kWorkFolder) / kNow / name;
}

bool LeadsThroughNow(const std::string& folder, const std::string& name) {
  std::error_code ignored;
  return fs::read_symlink(JoinPath(folder, name), ignored) == ThroughNow(name);
}

std::vector<std::string> SealLast(std::vector<std::string> names,
                                  const std::vector<std::string>& seals) {
  std::ranges::stable_partition(
      names, [&](const std::string& name) { return std::ranges::count(seals, name) == 0; });
  return names;
}

}  // namespace

void StagedFiles::Recover(const std::string& folder, const std::vector<std::string>& seals) {
  const std::string work = JoinPath(folder, kWorkFolder);
  if (!Exists(work)) return;
  const std::string chosen = JoinPath(work, Exists(JoinPath(work, kNow)) ? kNow : kOld);
  for (const std::string& name : SealLast(ListFolder(chosen), seals)) {
    if (!LeadsThroughNow(folder, name) && Exists(JoinPath(folder, name))) continue;
    if (IsFolder(JoinPath(chosen, name))) RemoveAll(JoinPath(folder, name));
    RenameDurably(JoinPath(chosen, name), JoinPath(folder, name));
  }
  for (const std::string& name : ListFolder(folder)) {
    if (LeadsThroughNow(folder, name)) RemoveAll(JoinPath(folder, name));
  }
  RemoveAll(JoinPath(work, kOld));  // Before `now`, without which it would be chosen.
  RemoveAll(work);
}

StagedFiles::StagedFiles(std::string folder, std::vector<std::string> seals)
    : folder_(std::move(folder)), seals_(std::move(seals)), staging_(Work(kNew)) {
  Recover(folder_, seals_);
  MakeFolders(staging_);
}

StagedFiles::~StagedFiles() {
  CatchErrors([&] { Recover(folder_, seals_); }).IgnoreError();
}

std::string StagedFiles::Work(const std::string& name) const {
  return fs::path(folder_) / kWorkFolder / name;
}

std::vector<std::string> StagedFiles::Touched(const Json& earlier) const {
  std::set<std::string> names;
  for (const std::string& name : ListFolder(staging_)) names.insert(name);
  for (const auto& [name, checksum] : earlier.AsObject()) names.insert(name);
  return SealLast({names.begin(), names.end()}, seals_);
}

void StagedFiles::CheckReplacesOnly(const Json& earlier) const {
  for (const std::string& name : Touched(earlier))
    RequireUnchanged(JoinPath(folder_, name), earlier[name]);
}

void StagedFiles::SetLink(const std::string& path, const std::string& target) const {
  std::error_code error;
  fs::create_symlink(target, Work(kSpare), error);
  Require(!error, KindOfErrno(error.value()), "cannot write ", path, ": ", error.message());
  RenameDurably(Work(kSpare), path);
}

// Changes nothing outside the work folder.
void StagedFiles::KeepByLinks(const std::vector<std::string>& names) const {
  MakeFolders(Work(kOld));
  for (const std::string& name : names) {
    if (!Exists(JoinPath(folder_, name))) continue;
    if (IsFolder(JoinPath(folder_, name))) {
      fs::copy(JoinPath(folder_, name), Work(kSpare), fs::copy_options::recursive);
    } else {
      fs::create_hard_link(JoinPath(folder_, name), Work(kSpare));
    }
    RenameDurably(Work(kSpare), JoinPath(Work(kOld), name));
  }
  SetLink(Work(kNow), kOld);
}

void StagedFiles::Switch(const Json& earlier) const {
  const std::vector<std::string> names = Touched(earlier);
  if (CatchErrors([&] { KeepByLinks(names); }).ok()) {
    for (const std::string& name : names) {
      const std::string path = JoinPath(folder_, name);
      if (IsFolder(path)) RenameDurably(path, Work("replaced-" + name));
      SetLink(path, ThroughNow(name));
    }
    SetLink(Work(kNow), kNew);
  } else {
    // FAT and most mounted buckets have no links. There a seal leaves first and comes last.
    RemoveAll(Work(kOld));
    MakeFolders(Work(kOld));
    for (const std::string& name : std::views::reverse(names)) {
      if (Exists(JoinPath(folder_, name)))
        RenameDurably(JoinPath(folder_, name), JoinPath(Work(kOld), name));
    }
    RenameDurably(staging_, Work(kNow));
  }
  Recover(folder_, seals_);
}

}  // namespace lockstep
