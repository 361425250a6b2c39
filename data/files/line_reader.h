// The lines of a text file, as UTF-8, whatever editor or spreadsheet saved it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/files/decoder.h"

namespace lockstep {

// Takes LF, CRLF or CR line ends, and holds one line at a time. Bytes that are not in the file's
// encoding throw an Error that names the file and the line.
class LineReader {
 public:
  static constexpr int64_t kMaxLineBytes = 256 << 20;

  // `encoding` is the value of --encoding, for a file that the flag applies to.
  explicit LineReader(const std::string& path, const std::optional<std::string>& encoding = {});

  // Sets `line`, without its end. False after the last.
  bool Next(std::string& line);

  // Of the line that was read last, from 1.
  int64_t number() const { return number_; }
  bool line_ended() const { return line_ended_; }

 private:
  bool Refill();
  [[noreturn]] void FailHere(std::string_view cause) const;
  [[noreturn]] void FailToDecode(size_t byte) const;

  Decoder decoder_;
  bool takes_flag_;
  std::string buffer_;
  size_t at_ = 0;
  int64_t number_ = 0;
  bool line_ended_ = false;
  bool after_return_ = false;
};

// As in "train.csv:12".
std::string Location(std::string_view path, int64_t line);

}  // namespace lockstep
