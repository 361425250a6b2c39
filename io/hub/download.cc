#include "io/hub/download.h"

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/error.h"
#include "io/hub/http.h"
#include "io/progress.h"
#include "io/sha256.h"

namespace lockstep {
namespace {

constexpr int kRetries = 5;
constexpr int kRetriesToConnect = 2;  // So that a mistyped folder is soon told, with no network.
constexpr int kMostDoublings = 3;
constexpr std::chrono::seconds kLongestWait(600);

HttpRequest RequestFor(const HubRequest& request, const std::string& revision, int64_t offset) {
  return {absl::StrCat(request.settings.endpoint, "/", request.model, "/resolve/", revision, "/",
                       UrlEscaped(request.file)),
          HubToken(), offset, request.settings.connect_seconds, request.settings.stall_seconds};
}

// For a large file, the ETag is its SHA-256.
std::string ETagOf(const HttpReply& reply) {
  const std::string linked = reply.Header("x-linked-etag");
  return absl::StrReplaceAll(linked.empty() ? reply.Header("etag") : linked,
                             {{"W/", ""}, {"\"", ""}});
}

std::string CommitOf(const HttpReply& reply) {
  const std::string commit = reply.Header("x-repo-commit");
  return IsHubWord(commit) ? commit : "";
}

// A network's login page comes with status 200.
bool IsWebPage(const HttpReply& reply) {
  return CommitOf(reply).empty() && !reply.headers.contains("location") &&
         absl::StartsWithIgnoreCase(reply.Header("content-type"), "text/html");
}

// True if the hub has the file, and sent the client on to where it is stored.
bool WasSentToStorage(const HttpReply& reply) {
  return reply.headers.contains("x-linked-etag") ||
         (reply.headers.contains("location") && !CommitOf(reply).empty());
}

bool MayPass(int64_t status) {
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

// From `Retry-After: 30`, or from `RateLimit: "api";r=0;t=30` when no request remains.
std::optional<std::chrono::seconds> WaitAskedFor(const HttpReply& reply) {
  std::string text = reply.Header("retry-after");
  const std::string limit = absl::StrReplaceAll(reply.Header("ratelimit"), {{" ", ""}});
  const std::pair<std::string, std::string> parts = absl::StrSplit(limit, ";r=0;t=");
  if (reply.status == 429 && !parts.second.empty())
    text = parts.second.substr(0, parts.second.find_first_of(";,"));
  uint32_t seconds = 0;
  if (!absl::SimpleAtoi(text, &seconds)) return std::nullopt;
  return std::chrono::seconds(seconds);
}

std::string Refusal(const HubRequest& request, const HttpReply& reply) {
  const std::string code = reply.Header("x-error-code");
  const std::string message = reply.Header("x-error-message");
  const std::string status =
      absl::StrCat("status ", reply.status, message.empty() ? "" : ": ", message);
  if (code == "GatedRepo") {
    return absl::StrCat("the model is gated (", status, "); ask for access at ",
                        request.settings.endpoint, "/", request.model,
                        ", and set HF_TOKEN to that account's token");
  }
  if (code == "RevisionNotFound" && !request.commit.empty()) {
    return absl::StrCat("the hub no longer has the cached commit ", request.commit,
                        "; remove the model from ", request.settings.cache, " to get the newest");
  }
  if (code == "RepoNotFound" ||
      (!WasSentToStorage(reply) && (reply.status == 401 || reply.status == 403))) {
    return absl::StrCat("the hub refused that name (", status,
                        "); check it, and HF_TOKEN for a private model");
  }
  return "the server answered with " + status;
}

class Download {
 public:
  explicit Download(const HubRequest& request) : request_(request) {}

  HubAnswer Run() {
    int64_t furthest = 0;
    for (int failures = 0;; ++failures) {
      const HttpReply reply = Ask();
      if (!Judge(reply) || !request_.retries) break;
      // A slow link may break many times, and still get there.
      if (size() > furthest) failures = 0;
      furthest = std::max(furthest, size());
      if (failures >= (reply.connected || furthest > 0 ? kRetries : kRetriesToConnect)) break;
      std::chrono::milliseconds wait =
          request_.first_wait * (1 << std::min(failures, kMostDoublings));
      if (const auto asked = WaitAskedFor(reply)) wait = *asked;
      const std::string when = absl::StrCat(" again in ", wait.count() / 1000, " s");
      if (wait > kLongestWait) {
        answer_.failure += "; try" + when;
        break;
      }
      Note(absl::StrCat(request_.file, " of ", request_.model, ": ", answer_.failure, "; trying",
                        when));
      std::this_thread::sleep_for(wait);
    }
    return std::move(answer_);
  }

 private:
  int64_t size() const { return blob_ ? blob_->size() : 0; }

  bool HasMovedOn(const HttpReply& reply) const {
    return revision_ != request_.commit && !request_.commit.empty() && !CommitOf(reply).empty() &&
           CommitOf(reply) != request_.commit;
  }

  // A mirror may serve only the branch, so the commit is named only once the branch has left it.
  HttpReply Ask() {
    std::optional<bool> taken;
    HttpReply reply = HttpGet(RequestFor(request_, revision_, size()),
                              [&](const HttpReply& head, std::string_view piece) {
                                if (!taken) taken = Begin(head);
                                if (*taken) Add(piece);
                                return *taken;
                              });
    if (!taken && (reply.status == 200 || reply.status == 206) && reply.error.empty()) Begin(reply);
    if (!HasMovedOn(reply)) return reply;
    revision_ = request_.commit;
    return Ask();
  }

  // Returns whether the reply's body is the file, or the rest of it.
  bool Begin(const HttpReply& reply) {
    if (HasMovedOn(reply) || IsWebPage(reply)) return false;
    const std::string version = CommitOf(reply) + ETagOf(reply);
    if (reply.status == 206) {
      if (version != version_ ||
          !reply.Header("content-range").starts_with(absl::StrCat("bytes ", size(), "-")))
        blob_.reset();
      return blob_ != nullptr;
    }
    version_ = version;
    if (!absl::SimpleAtoi(reply.Header("x-linked-size"), &total_)) total_ = reply.length;
    if (!hash_) Note(absl::StrCat("Downloading ", request_.file, " of ", request_.model));
    hash_.emplace();
    MakeFolders(request_.folder);
    blob_ = std::make_unique<AtomicFile>(
        JoinPath(request_.folder, absl::StrReplaceAll(request_.file, {{"/", "_"}})));
    if (request_.settings.shows_progress) progress_.emplace(request_.file, total_ >> 20);
    return true;
  }

  void Add(std::string_view piece) {
    blob_->Write(piece);
    hash_->Add(piece);
    if (progress_) progress_->Update(size() >> 20, "MiB");
  }

  // Fills in the answer. Returns true for a failure that another try may get past.
  bool Judge(const HttpReply& reply) {
    answer_ = {.commit = CommitOf(reply)};
    const auto fail = [&](std::string cause, bool passing) {
      answer_.failure = std::move(cause);
      return passing;
    };
    if (!reply.error.empty() && reply.status < 400)
      return fail(absl::StrCat(request_.settings.endpoint, ": ", reply.error), !reply.hopeless);
    if (reply.status == 404 && !WasSentToStorage(reply)) {
      const std::string code = reply.Header("x-error-code");
      if (code.empty()) answer_.kind = HubAnswer::kBare404;
      if (code == "EntryNotFound") answer_.kind = HubAnswer::kAbsent;
    }
    if (reply.status == 404) answer_.error_kind = ErrorKind::kNotFound;
    if (reply.status == 401 || reply.status == 403)
      answer_.error_kind = ErrorKind::kPermissionDenied;
    if (reply.status == 416) blob_.reset();  // The server has no such range.
    if (reply.status != 200 && reply.status != 206)
      return fail(Refusal(request_, reply), MayPass(reply.status) || reply.status == 416);
    if (IsWebPage(reply))
      return fail("a web page came in its place; check HF_ENDPOINT, and any proxy", false);
    if (!blob_) return fail("the server sent another part of it than was asked for", true);
    if (total_ > 0 && size() != total_)
      return fail(absl::StrCat("got ", size(), " of ", total_, " bytes"), size() < total_);
    const std::string tag = ETagOf(reply);
    const std::string digest = hash_->Finish();
    const bool has_digest = tag.size() == Sha256::kHexDigits;
    if (has_digest && tag != digest) {
      answer_.error_kind = ErrorKind::kDataLoss;
      return fail("its SHA-256 is not the one announced", false);
    }
    if (!reply.has_framing && !has_digest && total_ == 0)
      return fail("the server gave no length or checksum to tell a whole file by", false);
    answer_.kind = HubAnswer::kFile;
    answer_.blob = std::move(blob_);
    // An ETag that is no hash need not be unique among the model's files.
    answer_.blob_name = tag.size() >= 40 && IsHubWord(tag) ? tag : digest;
    return false;
  }

  const HubRequest& request_;
  std::string revision_ = "main";
  HubAnswer answer_;

  // What has arrived so far.
  std::unique_ptr<AtomicFile> blob_;
  std::optional<Sha256> hash_;
  std::optional<Progress> progress_;
  std::string version_;  // Parts of two versions must not be joined.
  int64_t total_ = 0;
};

}  // namespace

HubAnswer DownloadFromHub(const HubRequest& request) { return Download(request).Run(); }

bool HubServes(const HubRequest& request) {
  const HttpReply reply = HttpGet(RequestFor(request, "main", 0),
                                  [](const HttpReply&, std::string_view) { return false; });
  return reply.status == 200 && !IsWebPage(reply);
}

bool IsHubWord(std::string_view word) {
  return !word.empty() && word[0] != '.' && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  });
}

}  // namespace lockstep
