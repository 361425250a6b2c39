#include "io/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <exception>
#include <memory>

#include "absl/strings/ascii.h"
#include "core/error.h"
#include "io/file.h"

namespace lockstep {
namespace {

using Long = decltype(0L);  // What libcurl's options take.

struct Transfer {
  template <typename T>
  T Info(CURLINFO what) const {
    T value{};
    curl_easy_getinfo(curl, what, &value);
    return value;
  }

  CURL* curl;
  const std::function<void(std::string_view, int64_t)>& body;
  HttpReply reply;
  std::exception_ptr failure;
};

// Empty for libcurl's own file, which an installation that was moved no longer has.
std::string Certificates() {
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (IsFile(Environment(name))) return Environment(name);
  }
  const char* own = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (own != nullptr && IsFile(own)) return "";
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (IsFile(file)) return file;
  }
  return "";
}

size_t OnHeader(const char* data, size_t /*one*/, size_t size, void* context) {
  HttpReply& reply = static_cast<Transfer*>(context)->reply;
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) reply.has_framing = !line.starts_with("HTTP/1");
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = absl::AsciiStrToLower(line.substr(0, colon));
    reply.has_framing |= name == "content-length" || name == "transfer-encoding";
    reply.headers.emplace(name, absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return size;
}

size_t OnBody(const char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (transfer.Info<Long>(CURLINFO_RESPONSE_CODE) != 200) return size;
  try {
    transfer.body(
        {data, size},
        std::max<int64_t>(0, transfer.Info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T)));
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

}  // namespace

HttpReply HttpGet(const std::string& url, const std::string& token,
                  const std::function<void(std::string_view, int64_t)>& body) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  Require(curl != nullptr, "libcurl did not start");
  Transfer transfer{curl, body};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 120L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  if (const std::string file = Certificates(); !file.empty())
    curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
  const CURLcode result = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  transfer.reply.status = transfer.Info<Long>(CURLINFO_RESPONSE_CODE);
  if (result != CURLE_OK) transfer.reply.error = curl_easy_strerror(result);
  return transfer.reply;
}

}  // namespace lockstep
