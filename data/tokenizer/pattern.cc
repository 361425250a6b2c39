#include "data/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "absl/strings/str_replace.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string Describe(int error) {
  PCRE2_UCHAR message[200] = {};
  pcre2_get_error_message(error, message, sizeof(message));
  return reinterpret_cast<const char*>(message);
}

}  // namespace

Pattern::Pattern(std::string_view regex, bool literal) {
  // PCRE2's \s also matches U+180E, and that of the engine these patterns were written for does
  // not.
  const std::string source = literal
                                 ? std::string(regex)
                                 : absl::StrReplaceAll(regex, {{R"(\\)", R"(\\)"},
                                                               {R"(\s)", R"(\p{White_Space})"},
                                                               {R"(\S)", R"(\P{White_Space})"}});
  int error = 0;
  size_t offset = 0;
  const uint32_t options =
      PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C);
  code_.reset(pcre2_compile(Units(source), source.size(), options, &error, &offset, nullptr),
              pcre2_code_free);
  if (code_ == nullptr) Fail("the pattern '", regex, "' is not valid: ", Describe(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Without it, matching is only slower.
}

Pattern Pattern::FromJson(const Json& json) {
  const bool literal = json.Has("String");
  return Pattern(json[literal ? "String" : "Regex"].AsString(), literal);
}

void Pattern::Partition(std::string_view text,
                        const std::function<void(std::string_view, bool)>& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Require(FindInvalidUtf8(text) == std::string_view::npos, "the text is not UTF-8");
  const auto find = [&](size_t from, uint32_t options) {
    return pcre2_match(code_.get(), Units(text), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
  };
  size_t done = 0;
  while (done < text.size()) {
    int result = find(done, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = find(done, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) Fail("the tokenizer's pattern failed: ", Describe(result));
    const size_t* range = pcre2_get_ovector_pointer(match.get());
    if (range[0] > done) visit(text.substr(done, range[0] - done), false);
    visit(text.substr(range[0], range[1] - range[0]), true);
    done = range[1];
  }
  if (done < text.size()) visit(text.substr(done), false);
}

std::string Pattern::ReplaceAll(std::string_view text, std::string_view replacement) const {
  std::string result;
  Partition(text,
            [&](std::string_view part, bool is_match) { result += is_match ? replacement : part; });
  return result;
}

}  // namespace lockstep::tokenizer
