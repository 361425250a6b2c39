// The bytes of a text file, turned into UTF-8 by iconv a piece at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/files/byte_stream.h"

namespace lockstep {

class Decoder {
 public:
  // The file's byte-order mark names its encoding. Without one `encoding` does, or else it is
  // UTF-8.
  Decoder(const std::string& path, const std::string& encoding);

  // Sets `text` to the next piece. False at the end, or at bytes that are not in the encoding.
  bool Next(std::string& text);

  bool failed() const { return failed_; }
  const std::string& encoding() const { return encoding_; }
  const std::string& path() const { return stream_.file().path(); }

  // False only if the next `bytes` of text are sure to have no line end. Keeps nothing.
  bool LineMayEndWithin(int64_t bytes) const;

 private:
  ByteStream stream_;
  std::string bytes_;  // Read, and not yet decoded.
  bool ended_ = false;
  std::string encoding_;
  std::shared_ptr<void> converter_;
  bool failed_ = false;
};

}  // namespace lockstep
