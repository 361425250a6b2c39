#include "data/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/error.h"
#include "core/text.h"
#include "data/chat/jinja/limits.h"
#include "data/chat/jinja/strings.h"
#include "data/unicode.h"

namespace lockstep::jinja {
namespace {

// The longer ones first.
constexpr std::string_view kSymbols[] = {"**", "//", "==", "!=", "<=", ">=", "+", "-", "*",
                                         "/",  "%",  "~",  "<",  ">",  "=",  ".", ",", ":",
                                         "|",  "(",  ")",  "[",  "]",  "{",  "}"};

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() {
    try {
      while (!rest_.empty()) ReadTextAndTag();
    } catch (const Error& error) {
      Fail("line ", Line(), ": ", error.what());
    }
    Add(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  size_t Offset() const { return source_.size() - rest_.size(); }

  int Line() {
    for (; counted_ < Offset(); ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void Add(Token::Type type, std::string_view text) {
    tokens_.push_back({type, std::string(text), Line()});
  }

  bool Skip(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }
  void SkipSpace() { rest_ = Strip(rest_, true, false); }

  size_t FindTag() const {
    size_t at = rest_.find('{');
    while (at != std::string_view::npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0)
      at = rest_.find('{', at + 1);
    return at;
  }

  // Takes the text before the tag at `at`, and the tag's opening. Gives its second character.
  char ReadUpToTag(size_t at) {
    std::string_view text = rest_.substr(0, at);
    const char kind = rest_[at + 1];
    const std::string_view sign = rest_.substr(at + 2, 1);
    const size_t last_line = text.rfind('\n') + 1;
    const bool starts_line = last_line > 0 || Offset() == 0 || source_[Offset() - 1] == '\n';
    if (sign == "-") {
      text = Strip(text, false, true);
    } else if (sign != "+" && kind != '{' && starts_line && Strip(text.substr(last_line)).empty()) {
      text = text.substr(0, last_line);
    }
    if (!text.empty()) Add(Token::kText, text);
    rest_.remove_prefix(at + (sign == "-" || sign == "+" ? 3 : 2));
    return kind;
  }

  // Takes `end` if it comes next, with its sign and the white space that goes with it.
  bool SkipEnd(std::string_view end, bool trims_line) {
    if (Skip(end)) {
      if (trims_line) Skip("\n");
      return true;
    }
    const bool strips = rest_.starts_with('-');
    if (!(strips || (end != "}}" && rest_.starts_with('+'))) || !rest_.substr(1).starts_with(end))
      return false;
    rest_.remove_prefix(1 + end.size());
    if (strips) SkipSpace();
    return true;
  }

  // Takes the rest of a tag that holds only `word`.
  bool SkipTag(std::string_view word, bool trims_line) {
    const std::string_view before = rest_;
    SkipSpace();
    if (Skip(word)) {
      SkipSpace();
      if (SkipEnd("%}", trims_line)) return true;
    }
    rest_ = before;
    return false;
  }

  void ReadTextAndTag() {
    const size_t at = FindTag();
    if (at == std::string_view::npos) {
      Add(Token::kText, rest_);
      return rest_.remove_prefix(rest_.size());
    }
    const char kind = ReadUpToTag(at);
    if (kind == '#') {
      Require(rest_.find("#}") != std::string_view::npos, "a comment is not closed");
      while (!SkipEnd("#}", true)) rest_.remove_prefix(1);
    } else if (kind == '%' && SkipTag("raw", false)) {
      ReadRaw();
    } else {
      ReadTag(kind == '{' ? "{{" : "{%", kind == '{' ? "}}" : "%}");
    }
  }

  void ReadRaw() {
    const std::string_view start = rest_;
    size_t at = start.find("{%");
    for (; at != std::string_view::npos; at = start.find("{%", at + 1)) {
      rest_ = start.substr(at + 2);
      if (!Skip("-")) Skip("+");
      if (SkipTag("endraw", true)) break;
    }
    rest_ = start;
    Require(at != std::string_view::npos, "'raw' is not closed");
    ReadUpToTag(at);
    SkipTag("endraw", true);
  }

  void ReadTag(std::string_view opening, std::string_view end) {
    Add(Token::kSymbol, opening);
    int open_braces = 0;  // Within a dict, "}}" does not end the tag.
    for (SkipSpace();; SkipSpace()) {
      const int line = Line();
      if (open_braces <= 0 && SkipEnd(end, end == "%}"))
        return tokens_.push_back({Token::kSymbol, std::string(end), line});
      Require(!rest_.empty(), "'", opening, "' is not closed");
      open_braces += rest_[0] == '{' ? 1 : (rest_[0] == '}' ? -1 : 0);
      ReadToken();
    }
  }

  void ReadToken() {
    if (rest_[0] == '"' || rest_[0] == '\'') return ReadString();
    if (absl::ascii_isdigit(rest_[0])) return ReadNumber();
    if (IsNameCharacter(rest_[0])) {
      const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, IsNameCharacter));
      Require(name.size() <= kMaxNameBytes, "a name is longer than ", kMaxNameBytes, " bytes");
      Add(Token::kName, name);
      return rest_.remove_prefix(name.size());
    }
    for (const std::string_view symbol : kSymbols) {
      if (Skip(symbol)) return Add(Token::kSymbol, symbol);
    }
    Fail("unexpected character '", Printable(rest_.substr(0, OffsetOf(rest_, 1))), "'");
  }

  void ReadNumber() {
    const bool is_index = source_[Offset() - 1] == '.';  // As in `rows.0.1`.
    std::string digits;
    const auto read = [&](std::string_view before) {
      const auto is_digit = [&](size_t at) {
        return at < rest_.size() && absl::ascii_isdigit(rest_[at]);
      };
      if (!is_digit(before.size()) || !Skip(before)) return false;
      digits += before;
      while (is_digit(0) || (is_digit(1) && Skip("_"))) {
        digits += rest_[0];
        rest_.remove_prefix(1);
      }
      return true;
    };
    read("");
    const size_t whole = digits.size();
    if (!is_index) {
      read(".");
      for (const char* exponent : {"e", "e+", "e-", "E", "E+", "E-"}) {
        if (read(exponent)) break;
      }
    }
    Add(digits.size() == whole ? Token::kInteger : Token::kFloat, digits);
  }

  void ReadString() {
    const int line = Line();
    const std::string_view quote = rest_.substr(0, 1);
    rest_.remove_prefix(1);
    std::string text;
    while (!Skip(quote)) {
      Require(rest_.size() > 1, "a string is not closed");
      if (Skip("\\")) {
        ReadEscape(text);
      } else {
        text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    tokens_.push_back({Token::kString, std::move(text), line});
  }

  // As in Python, a backslash stays before a character that it does not escape.
  void ReadEscape(std::string& text) {
    if (Skip("\n")) return;
    const char letter = rest_[0];
    Require(letter != 'N' && absl::ascii_isascii(letter), "an escape in a string is not supported");
    if (const size_t at = std::string_view("nrtabfv\\'\"").find(letter); at != std::string::npos) {
      text += "\n\r\t\a\b\f\v\\'\""[at];
      return rest_.remove_prefix(1);
    }
    const bool is_octal = letter >= '0' && letter <= '7';
    const size_t length = is_octal ? 3 : (Skip("x") ? 2 : (Skip("u") ? 4 : (Skip("U") ? 8 : 0)));
    if (length == 0) return text.push_back('\\');
    const std::string_view digits = rest_.substr(0, length);
    uint32_t c = 0;
    const size_t used =
        std::from_chars(digits.data(), digits.data() + digits.size(), c, is_octal ? 8 : 16).ptr -
        digits.data();
    Require((is_octal || used == length) && c <= 0x10ffff && (c < 0xd800 || c > 0xdfff),
            "an escape in a string is no character");
    AppendCharacter(c, text);
    rest_.remove_prefix(used);
  }

  std::string_view source_;
  std::string_view rest_;
  size_t counted_ = 0;  // The bytes whose line breaks are in `line_`.
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source) {
  Require(source.size() <= kMaxSourceBytes, "it is longer than ", kMaxSourceBytes >> 20, " MiB");
  Require(FindInvalidUtf8(source) == std::string_view::npos, "it is not UTF-8");
  const std::string lines = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  return Lexer(absl::StripSuffix(lines, "\n")).Run();
}

}  // namespace lockstep::jinja
