#include "distributed/launcher_errors.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>

#include "core/error.h"

namespace lockstep::distributed {
namespace {

constexpr size_t kRuleWidth = 74;

void Write(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

int BlamedIn(std::string_view report) {
  constexpr std::string_view kLead = "noticed that process rank ";
  int rank = -1;
  if (const size_t at = report.find(kLead); at != std::string_view::npos)
    std::from_chars(report.data() + at + kLead.size(), report.data() + report.size(), rank);
  return rank;
}

}  // namespace

LauncherErrors::LauncherErrors() {
  Require(pipe2(pipe_, O_CLOEXEC) == 0 && fcntl(pipe_[0], F_SETFL, O_NONBLOCK) == 0,
          "cannot make a pipe: ", std::strerror(errno));
}

LauncherErrors::~LauncherErrors() {
  PassOn();
  Write(held_);
  for (const int end : pipe_) close(end);
}

void LauncherErrors::PassOn() {
  char piece[4096];
  for (ssize_t count = 0; (count = read(pipe_[0], piece, sizeof(piece))) > 0;)
    held_.append(piece, count);
  const std::string rule = std::string(kRuleWidth, '-') + "\n";
  const std::string opening = rule + "prterun ";
  std::string shown;
  std::string_view rest = held_;
  while (!opening.starts_with(rest)) {
    if (rest.starts_with(opening)) {
      const size_t closing = rest.find(rule, opening.size());
      if (closing == std::string_view::npos) break;
      if (blamed_ < 0) blamed_ = BlamedIn(rest.substr(0, closing));
      rest.remove_prefix(closing + rule.size());
    } else {
      shown += rest.front();
      rest.remove_prefix(1);
    }
  }
  Write(shown);
  held_.erase(0, held_.size() - rest.size());
}

}  // namespace lockstep::distributed
