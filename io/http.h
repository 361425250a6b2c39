// One HTTP download, through libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace lockstep {

struct HttpReply {
  int64_t status = 0;  // Zero if no server answered.
  std::string error;   // Set if the transfer failed, at any point.

  // By lower-case name. Across redirects, the first value of each.
  std::map<std::string, std::string> headers;

  // False if only the closing of the connection marked the body's end, as it would a broken one's.
  bool has_framing = false;
};

// Follows redirects; `token` goes to the first host only. `body` gets each piece of a 200 reply,
// with the announced total or zero.
HttpReply HttpGet(const std::string& url, const std::string& token,
                  const std::function<void(std::string_view piece, int64_t total)>& body);

}  // namespace lockstep
