// SHA-256, for downloads, caches and checkpoints.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "io/file.h"

struct evp_md_ctx_st;

namespace lockstep {

class Sha256 {
 public:
  static constexpr int kHexDigits = 64;

  Sha256();
  void Add(std::string_view bytes);

  // In hexadecimal. Ends the hash.
  std::string Finish();

  static std::string Of(std::string_view bytes);
  static std::string Of(const File& file, int64_t offset, int64_t bytes);
  static std::string Of(const File& file) { return Of(file, 0, file.size()); }

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace lockstep
