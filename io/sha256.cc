#include "io/sha256.h"

#include <openssl/evp.h>

#include "absl/strings/escaping.h"
#include "core/error.h"

namespace lockstep {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  Require(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1,
          "OpenSSL has no SHA-256");
}

void Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::Finish() {
  std::string digest(kHexDigits / 2, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

std::string Sha256::Of(std::string_view bytes) {
  Sha256 hash;
  hash.Add(bytes);
  return hash.Finish();
}

std::string Sha256::Of(const File& file, int64_t offset, int64_t bytes) {
  Sha256 hash;
  file.Scan(offset, bytes, [&](std::string_view piece) { hash.Add(piece); });
  return hash.Finish();
}

}  // namespace lockstep
