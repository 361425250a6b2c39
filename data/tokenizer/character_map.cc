#include "data/tokenizer/character_map.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

constexpr char kDamaged[] = "the character map is damaged";
constexpr int kLongestKey = 256;
constexpr int kMostKeysOnPath = 32;  // SentencePiece has room for no more.

size_t OffsetOf(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }
uint32_t LabelOf(uint32_t unit) { return unit & 0x800000ff; }
uint32_t ValueOf(uint32_t unit) { return unit & 0x7fffffff; }
bool EndsKey(uint32_t unit) { return (unit & 0x100) != 0; }

}  // namespace

CharacterMap::CharacterMap(std::string_view bytes) {
  uint32_t size = 0;
  Require(bytes.size() >= sizeof(size), kDamaged);
  std::memcpy(&size, bytes.data(), sizeof(size));
  bytes.remove_prefix(sizeof(size));
  Require(size >= sizeof(uint32_t) && size < bytes.size() && bytes.back() == '\0', kDamaged);
  units_.resize(size / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data(), units_.size() * sizeof(uint32_t));
  strings_ = bytes.substr(size);
  std::vector<int> known(units_.size(), -1);
  Require(CheckBelow(OffsetOf(units_[0]), 0, known) <= kMostKeysOnPath, kDamaged);
}

int CharacterMap::CheckBelow(size_t base, int depth, std::vector<int>& known) const {
  Require((base | 0xff) < units_.size() && depth <= kLongestKey, kDamaged);
  if (known[base] >= 0) return known[base];
  int most = 0;
  for (uint32_t byte = 0; byte <= 0xff; ++byte) {
    const uint32_t unit = units_[base ^ byte];
    if (LabelOf(unit) != byte) continue;
    const size_t child = base ^ byte ^ OffsetOf(unit);
    most = std::max(most, CheckBelow(child, depth + 1, known) + EndsKey(unit));
    Require(!EndsKey(unit) || ValueOf(units_[child]) < strings_.size(), kDamaged);
  }
  return known[base] = most;
}

std::string CharacterMap::Normalize(std::string_view text) const {
  std::string result;
  while (!text.empty()) {
    const std::string_view grapheme = TakeGrapheme(text);
    if (const char* whole = grapheme.size() < 6 ? Find(grapheme) : nullptr) {
      result += whole;
      continue;
    }
    ForEachCharacter(grapheme, [&](char32_t, std::string_view bytes) {
      const char* replacement = Find(bytes);
      result += replacement ? replacement : bytes;
    });
  }
  return result;
}

const char* CharacterMap::Find(std::string_view key) const {
  size_t at = OffsetOf(units_[0]);
  for (const char c : key) {
    const auto byte = static_cast<uint8_t>(c);
    const uint32_t unit = units_[at ^= byte];
    if (byte == 0 || LabelOf(unit) != byte) break;
    at ^= OffsetOf(unit);
    if (EndsKey(unit)) return strings_.c_str() + ValueOf(units_[at]);
  }
  return nullptr;
}

}  // namespace lockstep::tokenizer
