// Cuts a template into tokens, and drops the white space that Jinja drops with `trim_blocks` and
// `lstrip_blocks`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

struct Token {
  enum Type : uint8_t { kText, kSymbol, kName, kString, kInteger, kFloat, kEnd };

  Type type;
  std::string text;  // A string's is its value. The four ends of tags are symbols, without a sign.
  int line;
};

// The last token is kEnd.
std::vector<Token> Tokenize(std::string_view source);

}  // namespace lockstep::jinja
