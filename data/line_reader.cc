#include "data/line_reader.h"

#include <algorithm>

#include "core/error.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

constexpr int64_t kPiece = 256 << 10;
constexpr int64_t kLongLine = 4 << 20;
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// Returns how many bytes it used: a pair that the piece cuts is left for the next. What is not
// UTF-16 becomes a byte that is not UTF-8, which is reported with its line.
size_t DecodeUtf16(std::string_view bytes, bool big, bool last, std::string& out) {
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + !big]) << 8 | static_cast<uint8_t>(bytes[at + big]);
  };
  size_t at = 0;
  for (; at + (last ? 2 : 4) <= bytes.size(); at += 2) {
    const char32_t c = unit(at);
    if ((c & 0xf800) != 0xd800) {
      AppendCharacter(c, out);
    } else if (c < 0xdc00 && at + 4 <= bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      AppendCharacter(0x10000 + ((c & 0x3ff) << 10) + (unit(at) & 0x3ff), out);
    } else {
      out += '\xff';
    }
  }
  if (last && at < bytes.size()) out += '\xff';
  return last ? bytes.size() : at;
}

}  // namespace

std::string Location(std::string_view path, int64_t line) { return absl::StrCat(path, ":", line); }

LineReader::LineReader(const std::string& path) : file_(path), size_(file_.size()) {
  std::string start(std::min<int64_t>(size_, 2), '\0');
  file_.ReadAt(0, start.data(), std::ssize(start));
  Require(start != "\x1f\x8b", path, " is compressed; unpack it with gunzip first");
  if (start.size() < 2) return;
  // Without a mark, UTF-16 shows by the zero half of a first ASCII character.
  if (start == "\xff\xfe" || (start[0] != 0 && start[1] == 0)) encoding_ = Encoding::kUtf16Little;
  if (start == "\xfe\xff" || (start[0] == 0 && start[1] != 0)) encoding_ = Encoding::kUtf16Big;
}

bool LineReader::Refill() {
  if (offset_ == size_) return false;
  std::string bytes(std::min(kPiece, size_ - offset_), '\0');
  file_.ReadAt(offset_, bytes.data(), std::ssize(bytes));
  at_ = 0;
  if (encoding_ == Encoding::kUtf8) {
    offset_ += std::ssize(bytes);
    buffer_ = std::move(bytes);
  } else {
    buffer_.clear();
    const bool last = offset_ + std::ssize(bytes) == size_;
    offset_ +=
        static_cast<int64_t>(DecodeUtf16(bytes, encoding_ == Encoding::kUtf16Big, last, buffer_));
  }
  return true;
}

void LineReader::FailHere(std::string_view cause) const {
  Fail(Location(file_.path(), number_), ": ", cause);
}

// Reads on without keeping anything, so that a line past the limit is never held.
bool LineReader::MayEndWithin(int64_t bytes) const {
  const int64_t end = offset_ + bytes * (encoding_ == Encoding::kUtf8 ? 1 : 2);
  if (end >= size_) return true;
  std::string piece;
  for (int64_t at = offset_; at <= end; at += kPiece) {
    piece.resize(std::min(kPiece, size_ - at));
    file_.ReadAt(at, piece.data(), std::ssize(piece));
    if (piece.find('\n') != std::string::npos || piece.find('\r') != std::string::npos) return true;
  }
  return false;
}

bool LineReader::Next(std::string& line) {
  line.clear();
  line_ended_ = false;
  ++number_;
  while (!line_ended_ && (at_ < buffer_.size() || Refill())) {
    if (std::exchange(after_return_, false) && buffer_[at_] == '\n') ++at_;
    const auto start = buffer_.begin() + static_cast<int64_t>(at_);
    const auto end =
        std::find_if(start, buffer_.end(), [](char c) { return c == '\n' || c == '\r'; });
    const bool was_short = line.size() < kLongLine;
    line.append(start, end);
    line_ended_ = end != buffer_.end();
    const bool turns_long = was_short && line.size() >= kLongLine && !line_ended_;
    if (line.size() > kMaxLineBytes ||
        (turns_long && !MayEndWithin(kMaxLineBytes - std::ssize(line))))
      FailHere(absl::StrCat("the line is longer than ", kMaxLineBytes >> 20, " MiB"));
    after_return_ = line_ended_ && *end == '\r';
    at_ = end - buffer_.begin() + line_ended_;
  }
  // Files that were joined end to end have a mark on later lines too.
  if (line.starts_with(kUtf8Mark)) line.erase(0, kUtf8Mark.size());
  if (const size_t bad = std::min(FindInvalidUtf8(line), line.find('\0'));
      bad != std::string::npos) {
    FailHere(absl::StrCat("byte ", bad + 1,
                          " of the line is not UTF-8 or UTF-16 text; save the file as UTF-8"));
  }
  if (line_ended_ || !line.empty()) return true;
  --number_;
  return false;
}

}  // namespace lockstep
