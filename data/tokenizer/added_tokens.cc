#include "data/tokenizer/added_tokens.h"

#include <algorithm>

#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

bool IsWordAt(std::string_view text, size_t at) {
  if (at >= text.size()) return false;
  while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
  text.remove_prefix(at);
  return IsWordCharacter(TakeCharacter(text));
}

}  // namespace

void AddedTokens::Add(const AddedToken& token) {
  if (token.content.empty()) return;
  by_content_[token.content] = token;
  lengths_by_first_byte_[static_cast<uint8_t>(token.content[0])].insert(token.content.size());
}

std::vector<AddedToken> AddedTokens::All() const {
  std::vector<AddedToken> tokens;
  for (const auto& [content, token] : by_content_) tokens.push_back(token);
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

const AddedToken* AddedTokens::Match(std::string_view text, size_t at) const {
  for (const size_t length : lengths_by_first_byte_[static_cast<uint8_t>(text[at])]) {
    const auto found = by_content_.find(text.substr(at, length));
    if (found == by_content_.end()) continue;
    const AddedToken& token = found->second;
    const bool inside_word = IsWordAt(text, at - 1) || IsWordAt(text, at + token.content.size());
    return token.single_word && inside_word ? nullptr : &token;
  }
  return nullptr;
}

void AddedTokens::Split(std::string_view text, After after, Ids& ids,
                        const std::function<void(std::string_view, After)>& between,
                        const std::function<void(std::string_view)>& found) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = Match(text, at);
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before =
        StripWhitespace(text.substr(done, at - done), false, token->strip_left);
    if (!before.empty()) between(before, after);
    ids.push_back(token->id);
    after = After::kAddedToken;
    const std::string_view rest = text.substr(at + token->content.size());
    const size_t start = done + before.size();
    done = at = text.size() - StripWhitespace(rest, token->strip_right, false).size();
    if (found) found(text.substr(start, done - start));
  }
  if (done < text.size()) between(text.substr(done), after);
}

}  // namespace lockstep::tokenizer
