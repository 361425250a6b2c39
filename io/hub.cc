#include "io/hub.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "io/file.h"
#include "io/http.h"
#include "io/progress.h"
#include "io/sha256.h"

namespace lockstep {
namespace {

std::string EnvironmentOr(const char* name, const std::string& fallback) {
  const std::string value = Environment(name);
  return value.empty() ? fallback : value;
}

std::string HubHome() {
  return EnvironmentOr("HF_HOME", JoinPath(UserCacheFolder(), "huggingface"));
}

std::string FirstWordOf(const std::string& path) {
  return IsFile(path) ? std::string(absl::StripAsciiWhitespace(ReadFile(path))) : "";
}

bool IsHubWord(std::string_view word) {
  return !word.empty() && word[0] != '.' && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  });
}

bool Offline() {
  const std::string value = absl::AsciiStrToLower(Environment("HF_HUB_OFFLINE"));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

// For a large file, the ETag is its SHA-256.
std::string ETagOf(HttpReply& reply) {
  const std::string& tag =
      reply.headers[reply.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"];
  return absl::StrReplaceAll(tag, {{"W/", ""}, {"\"", ""}});
}

void CheckWhole(HttpReply& reply, int64_t size, const std::string& digest) {
  Require(reply.error.empty(), reply.error);
  Require(reply.status == 200, "the server answered with status ", reply.status);
  const std::string& announced = reply.headers["x-linked-size"];
  Require(announced.empty() || announced == absl::StrCat(size), "got ", size, " of ", announced,
          " bytes");
  const bool has_digest = ETagOf(reply).size() == Sha256::kHexDigits;
  Require(!has_digest || ETagOf(reply) == digest, "its SHA-256 is not the one announced");
  Require(reply.has_framing || has_digest || !announced.empty(),
          "the server gave no length or checksum to tell a whole file by");
}

}  // namespace

ModelFiles::ModelFiles(std::string name) : name_(std::move(name)) {
  if (IsFolder(name_)) return;
  Require(!IsFile(name_), name_, " is a file; give the folder that holds it");
  const std::vector<std::string> parts = absl::StrSplit(name_, '/');
  Require(parts.size() <= 2 && std::ranges::all_of(parts, IsHubWord), "there is no folder ", name_);
  cache_ = JoinPath(EnvironmentOr("HF_HUB_CACHE", JoinPath(HubHome(), "hub")),
                    "models--" + absl::StrReplaceAll(name_, {{"/", "--"}}));
  commit_ = FirstWordOf(cache_ + "/refs/main");
  if (!IsHubWord(commit_)) commit_.clear();
  if (Offline()) unreachable_ = "HF_HUB_OFFLINE is set";
}

std::string ModelFiles::Snapshot(const std::string& file) const {
  return absl::StrCat(cache_, "/snapshots/", commit_, "/", file);
}

std::optional<std::string> ModelFiles::Find(const std::string& file) {
  Require(IsPlainName(file), name_, " names the file '", file, "', which is outside its folder");
  if (cache_.empty()) {
    const std::string path = JoinPath(name_, file);
    return IsFile(path) ? std::optional(path) : std::nullopt;
  }
  const bool known =
      !commit_.empty() &&
      (IsFile(Snapshot(file)) || IsFile(absl::StrCat(cache_, "/.no_exist/", commit_, "/", file)));
  if (!known && unreachable_.empty()) Download(file, "main");
  Require(!commit_.empty() || unreachable_.empty(), "there is no folder ", name_,
          ", and no such model in the hub cache", WhyUnknown());
  return !commit_.empty() && IsFile(Snapshot(file)) ? std::optional(Snapshot(file)) : std::nullopt;
}

std::string ModelFiles::Get(const std::string& file) {
  const std::optional<std::string> path = Find(file);
  if (path) return *path;
  Require(cache_.empty() || !commit_.empty(), "there is no folder ", name_,
          ", and no model of that name on the hub");
  Fail(name_, " has no ", file, WhyUnknown());
}

std::string ModelFiles::WhyUnknown() const {
  return unreachable_.empty() ? "" : absl::StrCat(" (the hub was not asked: ", unreachable_, ")");
}

void ModelFiles::Download(const std::string& file, const std::string& revision) {
  const std::string endpoint(
      absl::StripSuffix(EnvironmentOr("HF_ENDPOINT", "https://huggingface.co"), "/"));
  const std::string url = absl::StrCat(endpoint, "/", name_, "/resolve/", revision, "/", file);
  std::optional<AtomicFile> blob;
  std::optional<Progress> progress;
  Sha256 hash;
  const auto open_blob = [&] {
    MakeFolders(cache_ + "/blobs");
    blob.emplace(absl::StrCat(cache_, "/blobs/", file));
  };
  HttpReply reply =
      HttpGet(url, EnvironmentOr("HF_TOKEN", FirstWordOf(JoinPath(HubHome(), "token"))),
              [&](std::string_view piece, int64_t total) {
                if (!blob) {
                  open_blob();
                  Note(absl::StrCat("Downloading ", file, " of ", name_));
                  progress.emplace(file, total >> 20);
                }
                blob->Write(piece);
                hash.Add(piece);
                progress->Update(blob->size() >> 20, "MiB");
              });
  if (reply.status == 0) {
    unreachable_ = absl::StrCat(endpoint, ": ", reply.error);
    return;
  }
  Require(reply.status != 401 && reply.status != 403, "there is no folder ", name_,
          ", and the hub refused that name (status ", reply.status,
          "); check it, or set HF_TOKEN for a private model");
  const std::string& announced = reply.headers["x-repo-commit"];
  const std::string commit =
      IsHubWord(announced) ? announced : (commit_.empty() ? revision : commit_);
  if (!commit_.empty() && commit != commit_ && revision != commit_) return Download(file, commit_);
  if (reply.status == 404) {
    if (commit_.empty()) return;
    // Saves asking again. A cache that cannot be written still serves what it has.
    CatchErrors([&] {
      MakeFolders(absl::StrCat(cache_, "/.no_exist/", commit_));
      WriteFile(absl::StrCat(cache_, "/.no_exist/", commit_, "/", file), "");
    }).IgnoreError();
    return;
  }
  const std::string digest = hash.Finish();
  WithContext("the download of " + url + " failed, and nothing was kept",
              [&] { CheckWhole(reply, blob ? blob->size() : 0, digest); });
  if (!blob) open_blob();
  // An ETag that is no hash need not be unique among the model's files.
  const std::string tag = ETagOf(reply);
  const std::string blob_name = tag.size() >= 40 && IsHubWord(tag) ? tag : digest;
  blob->CommitAs(absl::StrCat(cache_, "/blobs/", blob_name));
  if (commit_.empty()) commit_ = commit;
  MakeFolders(Snapshot(""));
  MakeFolders(cache_ + "/refs");
  std::error_code error;
  if (!IsFile(Snapshot(file))) std::filesystem::remove(Snapshot(file), error);  // A broken link.
  std::filesystem::create_symlink("../../blobs/" + blob_name, Snapshot(file), error);
  Require(IsFile(Snapshot(file)), "cannot write ", Snapshot(file), ": ", error.message());
  WriteFile(cache_ + "/refs/main", commit_);
}

}  // namespace lockstep
