// The lines of a text file, as UTF-8, whatever editor or spreadsheet saved it.
#pragma once

#include <cstdint>
#include <string>

#include "io/file.h"

namespace lockstep {

// Reads UTF-8 and UTF-16, with or without a byte-order mark, and LF, CRLF or CR line ends. Holds
// one line at a time. Other bytes throw an Error that names the file and the line.
class LineReader {
 public:
  static constexpr int64_t kMaxLineBytes = 256 << 20;

  explicit LineReader(const std::string& path);

  // Sets `line`, without its end. False after the last.
  bool Next(std::string& line);

  // Of the line that was read last, from 1.
  int64_t number() const { return number_; }
  bool line_ended() const { return line_ended_; }

 private:
  enum class Encoding : uint8_t { kUtf8, kUtf16Little, kUtf16Big };

  bool Refill();
  bool MayEndWithin(int64_t bytes) const;
  [[noreturn]] void FailHere(std::string_view cause) const;

  File file_;
  int64_t size_;
  int64_t offset_ = 0;
  Encoding encoding_ = Encoding::kUtf8;
  std::string buffer_;
  size_t at_ = 0;
  int64_t number_ = 0;
  bool line_ended_ = false;
  bool after_return_ = false;
};

// As in "train.csv:12".
std::string Location(std::string_view path, int64_t line);

}  // namespace lockstep
