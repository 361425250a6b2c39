#include "data/files/byte_stream.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

#include "absl/strings/match.h"
#include "core/error.h"

namespace lockstep {
namespace {

constexpr int64_t kStreamPiece = 256 << 10;

ByteStream::Unpack Gunzip() {
  const std::shared_ptr<z_stream> stream(new z_stream(), [](z_stream* own) {
    inflateEnd(own);
    delete own;
  });
  constexpr int kGzipHeader = 16;
  Require(inflateInit2(stream.get(), kGzipHeader + MAX_WBITS) == Z_OK, "zlib cannot start");
  return [stream](std::string_view& in, std::string& out) {
    out.resize(out.size() + kStreamPiece);
    stream->next_in = reinterpret_cast<const Bytef*>(in.data());
    stream->avail_in = in.size();
    stream->next_out = reinterpret_cast<Bytef*>(out.data() + out.size() - kStreamPiece);
    stream->avail_out = kStreamPiece;
    const int status = inflate(stream.get(), Z_NO_FLUSH);
    Require(status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR, ErrorKind::kDataLoss,
            "it is damaged, or is not gzip (", stream->msg ? stream->msg : "no cause given", ")");
    in.remove_prefix(in.size() - stream->avail_in);
    out.resize(out.size() - stream->avail_out);
    if (status == Z_STREAM_END) inflateReset(stream.get());
    return status == Z_STREAM_END;
  };
}

ByteStream::Unpack Unzstd() {
  const std::shared_ptr<ZSTD_DStream> stream(ZSTD_createDStream(), ZSTD_freeDStream);
  // Large corpora are packed with --long=31. Only what has been unpacked takes memory.
  ZSTD_DCtx_setParameter(stream.get(), ZSTD_d_windowLogMax, 31);
  return [stream](std::string_view& in, std::string& out) {
    const size_t kept = out.size();
    out.resize(kept + kStreamPiece);
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), kept};
    const size_t status = ZSTD_decompressStream(stream.get(), &to, &from);
    Require(ZSTD_isError(status) == 0, ErrorKind::kDataLoss, "it is damaged, or is not Zstandard (",
            ZSTD_getErrorName(status), ")");
    in.remove_prefix(from.pos);
    out.resize(to.pos);
    return status == 0;
  };
}

}  // namespace

std::string_view UnpackedName(std::string_view path) {
  for (const std::string_view ending : {".gz", ".zst", ".zstd"}) {
    if (absl::EndsWithIgnoreCase(path, ending)) return path.substr(0, path.size() - ending.size());
  }
  return path;
}

void CheckExpansion(int64_t packed, int64_t unpacked) {
  constexpr int64_t kAlwaysAllowed = 32 << 20;
  constexpr int64_t kMostTimes = 250;
  Require(unpacked <= kAlwaysAllowed || unpacked / kMostTimes <= packed,
          ErrorKind::kResourceExhausted, "it expands to more than ", kAlwaysAllowed >> 20,
          " MiB and ", kMostTimes, " times its size; if that is right, save it as plain text");
}

ByteStream::ByteStream(const std::string& path) : file_(path), size_(file_.size()) {
  if (UnpackedName(path) != path)
    unpack_ = absl::EndsWithIgnoreCase(path, ".gz") ? Gunzip() : Unzstd();
}

bool ByteStream::Next(std::string& out) {
  if (!unpack_) return ReadPiece(out);
  return WithContext(file_.path(), [&] { return UnpackPiece(out); });
}

bool ByteStream::ReadPiece(std::string& out) {
  const int64_t bytes = std::min(kStreamPiece, size_ - offset_);
  out.resize(out.size() + bytes);
  file_.ReadAt(offset_, out.data() + out.size() - bytes, bytes);
  offset_ += bytes;
  return bytes > 0;
}

bool ByteStream::UnpackPiece(std::string& out) {
  const size_t kept = out.size();
  while (out.size() == kept) {
    if (unused_.empty()) {
      packed_.clear();
      ReadPiece(packed_);
      unused_ = packed_;
    }
    const bool has_input = !unused_.empty();
    if (!has_input && is_whole_) return false;
    is_whole_ = unpack_(unused_, out);
    Require(has_input || is_whole_ || out.size() > kept, ErrorKind::kDataLoss,
            "the file ends before its compressed data do; it may be truncated");
  }
  unpacked_ += static_cast<int64_t>(out.size() - kept);
  CheckExpansion(offset_ - std::ssize(unused_), unpacked_);
  return true;
}

}  // namespace lockstep
