#include "trainer/config/faults.h"

#include <algorithm>

namespace lockstep::trainer {
namespace {

class SeveralErrors : public Error {
 public:
  SeveralErrors(const std::string& message, std::vector<Error> errors)
      : Error(errors[0].kind(), message), errors_(std::move(errors)) {}

  const std::vector<Error>& errors() const { return errors_; }

 private:
  std::vector<Error> errors_;
};

}  // namespace

void Faults::Try(const std::function<void()>& body) {
  const auto add = [&](const Error& error) {
    const auto message = [](const Error& one) { return std::string_view(one.what()); };
    if (std::ranges::count(errors_, message(error), message) == 0) errors_.push_back(error);
  };
  try {
    body();
  } catch (const SeveralErrors& several) {
    std::ranges::for_each(several.errors(), add);
  } catch (const Error& error) {
    add(error);
  }
}

void Faults::Throw() const {
  if (errors_.empty()) return;
  if (errors_.size() == 1) Fail(errors_[0].kind(), errors_[0].what());
  std::string message = absl::StrCat(errors_.size(), " things must change:");
  for (const Error& error : errors_) absl::StrAppend(&message, "\n  ", error.what());
  throw SeveralErrors(message, errors_);
}

}  // namespace lockstep::trainer
