#include "io/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/text.h"
#include "io/notes_once.h"

namespace lockstep {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

constexpr char kColumnsVariable[] = "LOCKSTEP_TERMINAL_COLUMNS";

bool silent = false;
thread_local std::set<std::string>* said = nullptr;

bool OnTerminal() { return isatty(STDERR_FILENO) != 0 || std::getenv(kColumnsVariable) != nullptr; }

size_t TerminalWidth() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  const char* given = std::getenv(kColumnsVariable);
  size_t columns = 0;
  return given && absl::SimpleAtoi(given, &columns) && columns > 0 ? columns : 100;
}

void Print(const std::string& text) {
  if (!silent) std::fwrite(text.data(), 1, text.size(), stderr);
}

std::string Duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

NotesOnce::NotesOnce() : current_(said, &said_) {}

void Note(std::string_view line) {
  if (said != nullptr && !said->emplace(line).second) return;
  Print(absl::StrCat(OnTerminal() ? kClearLine : "", PrintableMessage(line), "\n"));
}

void SilenceProgress() { silent = true; }

void PassOnTerminal() {
  if (OnTerminal()) setenv(kColumnsVariable, absl::StrCat(TerminalWidth()).c_str(), 1);
}

Progress::Progress(std::string label, int64_t total, int64_t done)
    : label_(std::move(label)), total_(total), first_(done) {}

Progress::~Progress() {
  if (OnTerminal() && shown_ != start_) Print(std::string(kClearLine));
}

void Progress::Update(int64_t done, std::string_view detail, bool report) {
  using std::chrono_literals::operator""ms;
  const Clock::time_point now = Clock::now();
  if (!report && now - shown_ < (OnTerminal() ? 100ms : 30'000ms)) return;
  shown_ = now;
  std::string line = absl::StrCat(label_, " ", done);
  if (total_ > 0) absl::StrAppend(&line, "/", total_);
  if (OnTerminal() && total_ > 0) {
    constexpr int64_t kWidth = 20;
    const int64_t filled = std::min(done, total_) * kWidth / total_;
    absl::StrAppend(&line, " [", std::string(filled, '='), std::string(kWidth - filled, ' '), "]");
  }
  if (!detail.empty()) absl::StrAppend(&line, "  ", detail);
  if (done > first_ && done < total_) {
    const double each =
        std::chrono::duration<double>(now - start_).count() / static_cast<double>(done - first_);
    absl::StrAppend(&line, "  ", Duration(each * static_cast<double>(total_ - done)), " left");
  }
  if (OnTerminal() && done != total_) {
    Print(absl::StrCat(kClearLine, Printable(line).substr(0, TerminalWidth() - 1)));
  } else if (!OnTerminal() || report) {
    Note(line);
  }
}

}  // namespace lockstep
