#include "data/files/line_reader.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr int64_t kLongLine = 4 << 20;
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

}  // namespace

std::string Location(std::string_view path, int64_t line) { return absl::StrCat(path, ":", line); }

LineReader::LineReader(const std::string& path, const std::optional<std::string>& encoding)
    : decoder_(path, encoding.value_or("")), takes_flag_(encoding.has_value()) {}

bool LineReader::Refill() {
  while (at_ == buffer_.size()) {
    if (!decoder_.Next(buffer_)) return false;
    at_ = 0;
  }
  return true;
}

void LineReader::FailHere(std::string_view cause) const {
  Fail(Location(decoder_.path(), number_), ": ", cause);
}

void LineReader::FailToDecode(size_t byte) const {
  // Only in UTF-8 is a place in the decoded line also a place in the file.
  FailHere(absl::StrCat(
      decoder_.encoding() == "UTF-8" ? absl::StrCat("byte ", byte + 1, " of ") : "",
      "the line is not ", decoder_.encoding(), " text; ",
      takes_flag_ ? "name the file's encoding with --encoding (such as cp1252, gb18030 or "
                    "utf-16le), or "
                  : "",
      "save the file as UTF-8"));
}

bool LineReader::Next(std::string& line) {
  line.clear();
  line_ended_ = false;
  ++number_;
  while (!line_ended_ && Refill()) {
    if (std::exchange(after_return_, false) && buffer_[at_] == '\n') ++at_;
    const auto start = buffer_.begin() + static_cast<int64_t>(at_);
    const auto end =
        std::find_if(start, buffer_.end(), [](char c) { return c == '\n' || c == '\r'; });
    const bool was_short = line.size() < kLongLine;
    line.append(start, end);
    line_ended_ = end != buffer_.end();
    const bool turns_long = was_short && line.size() >= kLongLine && !line_ended_;
    if (line.size() > kMaxLineBytes ||
        (turns_long && !decoder_.LineMayEndWithin(kMaxLineBytes - std::ssize(line))))
      FailHere(absl::StrCat("the line is longer than ", kMaxLineBytes >> 20, " MiB"));
    after_return_ = line_ended_ && *end == '\r';
    at_ = end - buffer_.begin() + line_ended_;
  }
  // Files that were joined end to end have a mark on later lines too.
  if (line.starts_with(kUtf8Mark)) line.erase(0, kUtf8Mark.size());
  // A NUL is valid UTF-8, but shows a binary file, or UTF-16 without its mark.
  if (line.find('\0') != std::string::npos) {
    FailHere(absl::StrCat(
        "the line holds a NUL, which is not UTF-8 text; remove it",
        takes_flag_ ? ", or if the file is UTF-16, give --encoding=utf-16le or utf-16be" : ""));
  }
  if (!line_ended_ && decoder_.failed()) FailToDecode(line.size());
  if (line_ended_ || !line.empty()) return true;
  --number_;
  return false;
}

}  // namespace lockstep
