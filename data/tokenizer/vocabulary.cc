#include <array>

#include "absl/strings/str_format.h"
#include "data/tokenizer/stages.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

// Printable Latin-1 bytes stand for themselves, and the others take the characters from U+0100 on.
struct Alphabet {
  constexpr Alphabet() {
    bytes.fill(-1);
    for (int byte = 0, spare = 0x100; byte < 0x100; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 0x100> characters = {};
  std::array<int, 0x200> bytes = {};
};

constexpr Alphabet kAlphabet;

}  // namespace

void Vocabulary::Add(const std::string& token, int64_t id) {
  Require(id >= 0 && id < kMaxSize, "the token '", token, "' has the id ", id,
          ", which is out of range");
  if (id >= size()) tokens_.resize(id + 1);
  tokens_[id] = token;
  ids_[token] = static_cast<int32_t>(id);
}

std::optional<int32_t> Vocabulary::Find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int32_t Vocabulary::Get(std::string_view token) const {
  const std::optional<int32_t> id = Find(token);
  if (!id) Fail("the vocabulary has no token '", token, "'");
  return *id;
}

bool AppendByteTokens(std::string_view bytes, const Vocabulary& vocabulary, Ids& ids) {
  Ids found;
  for (const char byte : bytes) {
    const std::optional<int32_t> id =
        vocabulary.Find(absl::StrFormat("<0x%02X>", static_cast<uint8_t>(byte)));
    if (!id) return false;
    found.push_back(*id);
  }
  ids.insert(ids.end(), found.begin(), found.end());
  return true;
}

std::string BytesToAlphabet(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes)
    AppendCharacter(kAlphabet.characters[static_cast<uint8_t>(byte)], text);
  return text;
}

std::string AlphabetToBytes(std::string_view text) {
  std::string bytes;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t c = TakeCharacter(rest);
    // An added token may be plain text.
    if (c >= kAlphabet.bytes.size() || kAlphabet.bytes[c] < 0) return std::string(text);
    bytes += static_cast<char>(kAlphabet.bytes[c]);
  }
  return bytes;
}

}  // namespace lockstep::tokenizer
