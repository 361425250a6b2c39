#include "io/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <exception>
#include <memory>

#include "absl/strings/ascii.h"
#include "core/error.h"
#include "core/text.h"
#include "glog/logging.h"
#include "io/file.h"

namespace lockstep {
namespace {

using Long = decltype(0L);  // What libcurl's options take.

struct HttpTransfer {
  template <typename T>
  T Info(CURLINFO what) const {
    T value{};
    curl_easy_getinfo(curl, what, &value);
    return value;
  }

  CURL* curl;
  const std::function<bool(const HttpReply&, std::string_view)>& body;
  HttpReply reply;
  std::exception_ptr failure;
  bool hung_up = false;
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
  HttpReply& reply = static_cast<HttpTransfer*>(context)->reply;
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) reply.has_framing = !line.starts_with("HTTP/1");
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = absl::AsciiStrToLower(line.substr(0, colon));
    reply.has_framing |= name == "content-length" || name == "transfer-encoding";
    std::string value(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    std::erase_if(value, absl::ascii_iscntrl);  // It may be quoted on a terminal.
    reply.headers.emplace(name, std::move(value));
  }
  return size;
}

size_t OnBody(const char* data, size_t /*one*/, size_t size, void* context) {
  HttpTransfer& transfer = *static_cast<HttpTransfer*>(context);
  HttpReply& reply = transfer.reply;
  reply.status = transfer.Info<Long>(CURLINFO_RESPONSE_CODE);
  if (reply.status != 200 && reply.status != 206) return size;
  reply.length =
      std::max<int64_t>(0, transfer.Info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T));
  try {
    transfer.hung_up = !transfer.body(reply, {data, size});
    return transfer.hung_up ? CURL_WRITEFUNC_ERROR : size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

}  // namespace

std::string HttpReply::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpReply HttpGet(const HttpRequest& request,
                  const std::function<bool(const HttpReply&, std::string_view)>& body) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  Require(curl != nullptr, "libcurl did not start");
  HttpTransfer transfer{curl, body};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, Long{request.connect_seconds});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, Long{request.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.offset > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, absl::StrCat(request.offset, "-").c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  if (const std::string file = Certificates(); !file.empty())
    curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
  const CURLcode result = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  HttpReply& reply = transfer.reply;
  reply.status = transfer.Info<Long>(CURLINFO_RESPONSE_CODE);
  if (result != CURLE_OK && !transfer.hung_up) reply.error = curl_easy_strerror(result);
  // The query of an address may hold a signature.
  VLOG(1) << "GET " << Printable(request.url.substr(0, request.url.find('?'))) << " from byte "
          << request.offset << ": "
          << (reply.error.empty() ? absl::StrCat("status ", reply.status) : reply.error);
  reply.connected = result != CURLE_COULDNT_RESOLVE_HOST && result != CURLE_COULDNT_CONNECT &&
                    result != CURLE_COULDNT_RESOLVE_PROXY;
  reply.hopeless = result == CURLE_URL_MALFORMAT || result == CURLE_UNSUPPORTED_PROTOCOL ||
                   result == CURLE_TOO_MANY_REDIRECTS || result == CURLE_PEER_FAILED_VERIFICATION ||
                   result == CURLE_SSL_CACERT_BADFILE;
  return reply;
}

std::string UrlEscaped(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.c_str(), 0),
                                                       curl_free);
  Require(escaped != nullptr, "out of memory");
  return escaped.get();
}

}  // namespace lockstep
