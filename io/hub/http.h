// One HTTP request, through libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace lockstep {

struct HttpRequest {
  std::string url;
  std::string token;   // It does not follow a redirect to another scheme, host or port.
  int64_t offset = 0;  // Asks for the bytes from here on. A server may still send them all.
  int64_t connect_seconds = 0;
  int64_t stall_seconds = 0;
};

struct HttpReply {
  // Empty if there is none. Across redirects, the first value. `name` is in lower case.
  std::string Header(const std::string& name) const;

  int64_t status = 0;  // Zero if no server answered.
  int64_t length = 0;  // Of the body, or zero if it was not announced.
  std::map<std::string, std::string> headers;

  // False if only the closing of the connection marked the body's end, as it would a broken one's.
  bool has_framing = false;

  std::string error;      // Set if the transfer failed, at any point.
  bool connected = true;  // False if the host was not found, or took no connection.
  bool hopeless = false;  // The error is in the address or a certificate, so it will recur.
};

// Follows redirects. `body` gets each piece of a 200 or 206 reply, and returns false to hang up.
HttpReply HttpGet(const HttpRequest& request,
                  const std::function<bool(const HttpReply& reply, std::string_view piece)>& body);

// As one part of a URL's path.
std::string UrlEscaped(const std::string& text);

}  // namespace lockstep
