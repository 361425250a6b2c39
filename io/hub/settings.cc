#include "io/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "core/error.h"
#include "io/file.h"

namespace lockstep {
namespace {

std::string EnvironmentOr(const char* name, const std::string& fallback) {
  const std::string value = Environment(name);
  return value.empty() ? fallback : value;
}

bool IsOn(const char* name) {
  const std::string value = absl::AsciiStrToLower(Environment(name));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

int64_t Seconds(const char* name) {
  constexpr int64_t kMost = 60'000;  // libcurl keeps a stall's limit in 16 bits.
  const std::string text = EnvironmentOr(name, "0");
  int64_t seconds = 0;
  Require(absl::SimpleAtoi(text, &seconds) && seconds >= 0, name, "=", text,
          ": it must be a whole number of seconds");
  return seconds == 0 ? 10 : std::min(seconds, kMost);
}

std::string WithHome(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  if (end == 1 && !Environment("HOME").empty()) return Environment("HOME") + path.substr(end);
  const passwd* user = end == 1 ? getpwuid(getuid()) : getpwnam(path.substr(1, end - 1).c_str());
  return user ? user->pw_dir + path.substr(end) : path;
}

// No shell has replaced ~, $NAME and ${NAME} in a value from a Dockerfile or a .env file. An unset
// name stays as it is, and so do spaces and stars, which wordexp would act on.
std::string Expanded(std::string path) {
  path = WithHome(path);
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const bool braces = path[at + 1] == '{';
    const size_t start = at + 1 + braces;
    size_t end = start;
    while (absl::ascii_isalnum(path[end]) || path[end] == '_') ++end;
    const char* value = std::getenv(path.substr(start, end - start).c_str());
    if (value == nullptr || (braces && path[end] != '}')) {
      at = end;
    } else {
      path.replace(at, end + braces - at, value);
      at += std::string_view(value).size();
    }
  }
  return path;
}

std::string HubHome() {
  return Expanded(EnvironmentOr("HF_HOME", JoinPath(UserCacheFolder(), "huggingface")));
}

std::string OnOneLine(const std::string& token) {
  return std::string(
      absl::StripAsciiWhitespace(absl::StrReplaceAll(token, {{"\r", ""}, {"\n", ""}})));
}

}  // namespace

HubSettings HubSettings::FromEnvironment() {
  std::string endpoint = EnvironmentOr("HF_ENDPOINT", "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  const char* offline =
      Environment("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return {.endpoint = endpoint,
          .cache = Expanded(EnvironmentOr(
              "HF_HUB_CACHE", EnvironmentOr("HUGGINGFACE_HUB_CACHE", JoinPath(HubHome(), "hub")))),
          .offline = IsOn(offline) ? offline : "",
          .connect_seconds = Seconds("HF_HUB_ETAG_TIMEOUT"),
          .stall_seconds = Seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
          .shows_progress = !IsOn("HF_HUB_DISABLE_PROGRESS_BARS"),
          .makes_links = !IsOn("HF_HUB_DISABLE_SYMLINKS")};
}

std::string HubToken() {
  if (IsOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  std::string token = OnOneLine(EnvironmentOr("HF_TOKEN", Environment("HUGGING_FACE_HUB_TOKEN")));
  if (!token.empty()) return token;
  const std::string path = Expanded(EnvironmentOr("HF_TOKEN_PATH", JoinPath(HubHome(), "token")));
  return IsFile(path) ? OnOneLine(ReadFile(path)) : "";
}

}  // namespace lockstep
