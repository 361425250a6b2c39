#include "io/hub/hub.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "io/file.h"
#include "io/hub/download.h"
#include "io/progress.h"

namespace lockstep {
namespace {

// Nearly every tokenizer has this file, and loads without it, but then gives other ids: a cased
// BERT turns uncased. So its absence is never just assumed.
constexpr char kTokenizerSettings[] = "tokenizer_config.json";

}  // namespace

// A model's folder in the cache, which Python's programs share, and what fills it.
class ModelFiles::HubModel {
 public:
  HubModel(const std::string& name, std::chrono::milliseconds first_wait)
      : name_(name),
        first_wait_(first_wait),
        folder_(JoinPath(settings_.cache, "models--" + absl::StrReplaceAll(name, {{"/", "--"}}))) {
    if (IsFile(Ref())) commit_ = absl::StripAsciiWhitespace(ReadFile(Ref()));
    if (!IsHubWord(commit_)) commit_.clear();
    if (!settings_.offline.empty()) unreachable_ = settings_.offline + " is set";
  }

  std::optional<std::string> Cached(const std::string& file) const {
    return !commit_.empty() && IsFile(Snapshot(file)) ? std::optional(Snapshot(file))
                                                      : std::nullopt;
  }

  // A `needed` file is asked for even if it is marked as absent, since a mark may be wrong.
  std::optional<std::string> Find(const std::string& file, bool needed) {
    const bool marked = !commit_.empty() && IsFile(Mark(file));
    if (Cached(file) || absent_.contains(file) || (marked && !needed)) return Cached(file);
    if (unreachable_.empty()) Ask(file, needed);
    if (unreachable_.empty()) return Cached(file);
    Require(!commit_.empty(), ErrorKind::kNotFound, "there is no folder ", name_,
            ", and no such model in the hub cache", WhyUnknown());
    if (file == kTokenizerSettings) {
      if (settings_.offline.empty()) FailToGet(file, ErrorKind::kUnavailable, unreachable_);
      GoOnWithout(file, "is not in the cache" + WhyUnknown());
    }
    return std::nullopt;
  }

  bool exists() const { return !commit_.empty(); }

  std::string WhyUnknown() const {
    return unreachable_.empty() ? ""
                                : absl::StrCat(" (only the cache was read: ", unreachable_, ")");
  }

 private:
  std::string Ref() const { return folder_ + "/refs/main"; }
  std::string Snapshot(const std::string& file) const {
    return absl::StrCat(folder_, "/snapshots/", commit_, "/", file);
  }
  std::string Mark(const std::string& file) const {
    return absl::StrCat(folder_, "/.no_exist/", commit_, "/", file);
  }

  HubRequest Request(const std::string& file, bool retries) const {
    return {settings_, name_, file, commit_, folder_ + "/blobs", retries, first_wait_};
  }

  [[noreturn]] void FailToGet(const std::string& file, ErrorKind kind,
                              const std::string& cause) const {
    // The first request may be for any file, and the name may be a mistyped folder's.
    Require(!commit_.empty(), kind, "there is no folder ", name_,
            ", and its download from the hub failed, so nothing was kept: ", cause);
    Fail(kind, "the download of ", file, " of ", name_,
         " from the hub failed, and nothing was kept: ", cause,
         file == kTokenizerSettings ? "; if the model has no such file, set HF_HUB_OFFLINE=1" : "");
  }

  void GoOnWithout(const std::string& file, const std::string& reason) {
    Note(absl::StrCat(file, " of ", name_, " ", reason,
                      ", so the tokenizer has its default settings"));
    absent_.insert(file);
  }

  void Ask(const std::string& file, bool needed) {
    std::vector<std::string> cached;
    if (!commit_.empty() && !answered_ && !needed && file != kTokenizerSettings)
      cached = ListFolder(Snapshot(""));
    // A model that has all its weights is not kept waiting for a file that it may well lack.
    const bool patient = std::ranges::none_of(
        cached, [](const std::string& name) { return name.ends_with(".safetensors"); });
    HubAnswer answer = DownloadFromHub(Request(file, patient));
    if (answer.kind == HubAnswer::kFailed && !cached.empty()) {
      // A file that the model is known to have tells a hub that is down from one failed request.
      if (!HubServes(Request(Cached("config.json") ? "config.json" : cached.back(), false))) {
        unreachable_ = answer.failure;
        return Note(absl::StrCat("Using only the cached files of ", name_,
                                 ", since the hub cannot be asked for others, such as ", file, ": ",
                                 unreachable_));
      }
      if (!patient) answer = DownloadFromHub(Request(file, true));
    }
    if (answer.kind == HubAnswer::kFailed) FailToGet(file, answer.error_kind, answer.failure);
    answered_ = true;
    if (commit_.empty()) commit_ = answer.commit;
    answer.kind == HubAnswer::kFile ? Keep(file, answer) : TakeAsAbsent(file, answer);
  }

  void Keep(const std::string& file, const HubAnswer& answer) {
    if (commit_.empty()) commit_ = "main";  // A plain file server names none.
    const std::filesystem::path parent = std::filesystem::path(Snapshot(file)).parent_path();
    MakeFolders(parent);
    MakeFolders(folder_ + "/refs");
    std::error_code error;
    if (!Cached(file)) std::filesystem::remove(Snapshot(file), error);  // A broken link.
    // The link comes first, as it leads nowhere until the blob is whole.
    const std::filesystem::path blob = absl::StrCat(folder_, "/blobs/", answer.blob_name);
    if (settings_.makes_links)
      std::filesystem::create_symlink(blob.lexically_relative(parent), Snapshot(file), error);
    const bool linked = std::filesystem::is_symlink(Snapshot(file), error);
    answer.blob->CommitAs(linked ? blob.string() : Snapshot(file));
    Require(Cached(file).has_value(), "cannot write ", Snapshot(file));
    std::filesystem::remove(Mark(file), error);
    if (!IsFile(Ref()) || !IsHubWord(absl::StripAsciiWhitespace(ReadFile(Ref()))))
      WriteFile(Ref(), commit_);
  }

  // Only the hub's own word is written down, since Transformers believes a mark for ever.
  void TakeAsAbsent(const std::string& file, const HubAnswer& answer) {
    const bool certain = answer.kind == HubAnswer::kAbsent;
    names_absence_ |= certain;
    if (!certain && doubted_.empty()) doubted_ = file;
    if (names_absence_ && !doubted_.empty()) {
      FailToGet(doubted_, ErrorKind::kUnavailable,
                "status 404 came without the code that this hub gives a missing file; try again");
    }
    if (!certain && file == kTokenizerSettings) GoOnWithout(file, "got status 404");
    absent_.insert(file);
    if (!certain || answer.commit.empty() || answer.commit != commit_) return;
    // A cache that cannot be written still serves what it has.
    CatchErrors([&] {
      MakeFolders(std::filesystem::path(Mark(file)).parent_path());
      WriteFile(Mark(file), "");
    }).IgnoreError();
  }

  const HubSettings settings_ = HubSettings::FromEnvironment();
  const std::string name_;
  const std::chrono::milliseconds first_wait_;
  const std::string folder_;
  std::string commit_;       // Every file comes from this one. Empty until it is known.
  std::string unreachable_;  // Why no more is asked of the hub.
  bool answered_ = false;    // The hub was up, so the cache may be only half filled.

  std::set<std::string> absent_;
  bool names_absence_ = false;  // The server has said "EntryNotFound", so a bare 404 is a fault.
  std::string doubted_;         // The first file that got a bare 404.
};

ModelFiles::ModelFiles(std::string name, std::chrono::milliseconds first_wait)
    : name_(std::move(name)) {
  if (IsFolder(name_)) return;
  Require(!IsFile(name_), name_, " is a file; give the folder that holds it");
  const std::vector<std::string> parts = absl::StrSplit(name_, '/');
  Require(parts.size() <= 2 && std::ranges::all_of(parts, IsHubWord), ErrorKind::kNotFound,
          "there is no folder ", name_);
  hub_ = std::make_shared<HubModel>(name_, first_wait);
}

std::optional<std::string> ModelFiles::FindOnDisk(const std::string& file) const {
  const std::vector<std::string_view> parts = absl::StrSplit(file, '/');
  Require(std::ranges::all_of(parts, IsPlainName), name_, " names the file '", file,
          "', which is outside its folder");
  if (hub_) return hub_->Cached(file);
  const std::string path = JoinPath(name_, file);
  return IsFile(path) ? std::optional(path) : std::nullopt;
}

std::optional<std::string> ModelFiles::Find(const std::string& file) {
  const std::optional<std::string> path = FindOnDisk(file);
  return path || !hub_ ? path : hub_->Find(file, /*needed=*/false);
}

std::string ModelFiles::Get(const std::string& file, const std::string& advice) {
  std::optional<std::string> path = FindOnDisk(file);
  if (!path && hub_) path = hub_->Find(file, /*needed=*/true);
  if (path) return *path;
  Require(!hub_ || hub_->exists(), ErrorKind::kNotFound, "there is no folder ", name_,
          ", and no model of that name on the hub");
  Fail(ErrorKind::kNotFound, name_, " has no ", file, WhyUnknown(), advice);
}

std::string ModelFiles::WhyUnknown() const { return hub_ ? hub_->WhyUnknown() : ""; }

}  // namespace lockstep
