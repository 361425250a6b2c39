// A tokenizer's regular expression or literal, on PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "io/json.h"

struct pcre2_real_code_8;

namespace lockstep::tokenizer {

class Pattern {
 public:
  explicit Pattern(std::string_view regex, bool literal = false);

  // {"Regex": ...} or {"String": ...}
  static Pattern FromJson(const Json& json);

  // Calls `visit(part, is_match)` on consecutive non-empty parts that cover `text`, which is UTF-8.
  void Partition(std::string_view text,
                 const std::function<void(std::string_view, bool)>& visit) const;

  std::string ReplaceAll(std::string_view text, std::string_view replacement) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lockstep::tokenizer
