#include "data/files/decoder.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/ascii.h"
#include "core/error.h"

namespace lockstep {
namespace {

using std::string_view_literals::operator""sv;
using Pair = std::pair<std::string_view, std::string_view>;

constexpr int64_t kPiece = 256 << 10;

// UTF-32's little-endian mark begins with UTF-16's, so it comes first.
constexpr Pair kMarks[] = {{"\xef\xbb\xbf", "UTF-8"},
                           {"\xff\xfe\0\0"sv, "UTF-32LE"},
                           {"\0\0\xfe\xff"sv, "UTF-32BE"},
                           {"\xff\xfe", "UTF-16LE"},
                           {"\xfe\xff", "UTF-16BE"}};

// Python's spellings, which users of pandas know.
constexpr Pair kAliases[] = {{"", "UTF-8"},          {"UTF8", "UTF-8"},
                             {"UTF-8-SIG", "UTF-8"}, {"UTF-16-LE", "UTF-16LE"},
                             {"LATIN-1", "LATIN1"},  {"UTF-16-BE", "UTF-16BE"}};

std::shared_ptr<void> OpenConverter(const std::string& encoding) {
  const iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) return nullptr;
  return {converter, iconv_close};
}

std::string IconvName(const std::string& given) {
  std::string name = absl::AsciiStrToUpper(given);
  if (const Pair* alias = std::ranges::find(kAliases, name, &Pair::first);
      alias != std::end(kAliases))
    name = alias->second;
  // After a slash, iconv takes options that drop what it cannot read.
  Require(name.find('/') == std::string::npos && OpenConverter(name) != nullptr,
          "--encoding=", given,
          ": iconv has no such encoding; it has cp1252, latin1, gb18030, shift_jis, utf-16le and "
          "the others that `iconv -l` lists");
  return name;
}

}  // namespace

Decoder::Decoder(const std::string& path, const std::string& encoding)
    : stream_(path), encoding_(IconvName(encoding)) {
  while (bytes_.size() < 4 && stream_.Next(bytes_)) {
  }
  const std::string_view start = bytes_;
  for (const auto& [magic, ending] : {Pair{"\x1f\x8b", ".gz"}, {"\x28\xb5\x2f\xfd", ".zst"}}) {
    Require(!start.starts_with(magic), path, " is compressed",
            stream_.is_packed() ? " twice; unpack it once"
                                : absl::StrCat("; end its name in ", ending));
  }
  const Pair* mark = std::ranges::find_if(
      kMarks, [&](const Pair& known) { return start.starts_with(known.first); });
  if (mark != std::end(kMarks)) encoding_ = mark->second;
  // iconv would assume big-endian, and most such files are not.
  Require(encoding_ != "UTF-16" && encoding_ != "UTF-32" && encoding_ != "UCS-2", path,
          " has no byte-order mark; give --encoding=", encoding, "le or ", encoding, "be");
  converter_ = OpenConverter(encoding_);
}

bool Decoder::Next(std::string& text) {
  if (failed_ || ended_) return false;
  // What the constructor read is a piece already.
  ended_ = std::ssize(bytes_) < kPiece && !stream_.Next(bytes_);
  text.resize(4 * bytes_.size() + 16);
  char* from = bytes_.data();
  char* to = text.data();
  size_t unread = bytes_.size();
  size_t room = text.size();
  // A character that the piece cuts is left for the next.
  failed_ = iconv(converter_.get(), &from, &unread, &to, &room) == static_cast<size_t>(-1) &&
            (errno == EILSEQ || (errno == EINVAL && ended_));
  bytes_.erase(0, bytes_.size() - unread);
  // Some encodings hold a letter back, in case an accent follows.
  if (ended_) iconv(converter_.get(), nullptr, nullptr, &to, &room);
  text.resize(to - text.data());
  return true;
}

bool Decoder::LineMayEndWithin(int64_t bytes) const {
  const File& file = stream_.file();
  const int64_t size = file.size();
  const int64_t start = stream_.offset() - std::ssize(bytes_);
  const int64_t end = start + bytes * (encoding_ == "UTF-8" ? 1 : 4);
  if (end >= size || stream_.is_packed()) return true;
  std::string piece;
  for (int64_t at = start; at <= end; at += kPiece) {
    piece.resize(std::min(kPiece, size - at));
    file.ReadAt(at, piece.data(), std::ssize(piece));
    if (piece.find('\n') != std::string::npos || piece.find('\r') != std::string::npos) return true;
  }
  return false;
}

}  // namespace lockstep
